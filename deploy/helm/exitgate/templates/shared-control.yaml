{{- if (.Values.control).tokenSecret }}
{{- $name := include "exitgate.name" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-control
  labels: {{- include "exitgate.gateLabels" . | nindent 4 }}
spec:
  selector: {{- include "exitgate.gateLabels" . | nindent 4 }}
  ports:
    - {name: control, port: 8081, targetPort: control}
---
# The peers in control.from, less agents, and less gates, through which an agent could come.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-control
  labels: {{- include "exitgate.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "exitgate.gateLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: 8081}]
      from:
        {{- range $peer := .Values.control.from }}
        {{- /* A pod that lacks any one of these labels is not confined, so there is a peer for each. */}}
        {{- range $key, $value := $.Values.shared.agentLabels }}
        - podSelector:
            matchLabels: {{ ($peer.podSelector).matchLabels | default dict | toJson }}
            matchExpressions:
              - {key: {{ quote $key }}, operator: NotIn, values: [{{ quote $value }}]}
              - {key: exitgate/gate, operator: DoesNotExist}
              - {key: app.kubernetes.io/name, operator: NotIn, values: [exitgate]}
              {{- range ($peer.podSelector).matchExpressions }}
              - {{ toJson . }}
              {{- end }}
          {{- if hasKey $peer "namespaceSelector" }}
          namespaceSelector: {{ toJson $peer.namespaceSelector }}
          {{- end }}
        {{- end }}
        {{- end }}
{{- end }}
