{{- if not .Values.policyConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "exitgate.name" . }}-policy
  labels: {{- include "exitgate.labels" . | nindent 4 }}
data: {{- include "exitgate.fileData" (merge (dict "policy.yaml" .Values.policy) .Values.policyFiles) | nindent 2 }}
{{- end }}
{{- if .Values.ceiling }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "exitgate.name" . }}-ceiling
  labels: {{- include "exitgate.labels" . | nindent 4 }}
data: {{- include "exitgate.fileData" (merge (dict "ceiling.yaml" .Values.ceiling) (.Values.ceilingFiles | default dict)) | nindent 2 }}
{{- end }}
