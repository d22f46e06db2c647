{{- if not .Values.policyConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "exitgate.name" . }}-policy
  labels: {{- include "exitgate.labels" . | nindent 4 }}
data: {{- merge (dict "policy.yaml" .Values.policy) .Values.policyFiles | toYaml | nindent 2 }}
{{- end }}
