{{- if eq .Values.mode "shared" }}
# The gate is all that an agent's pod can reach: not even the cluster's DNS. Nothing can connect to it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "exitgate.name" . }}-agents
  labels: {{- include "exitgate.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{ toJson .Values.shared.agentLabels }}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {{- include "exitgate.gateLabels" . | nindent 14 }}
      ports: [{protocol: TCP, port: 8080}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "exitgate.name" . }}
  labels: {{- include "exitgate.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "exitgate.gateLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{ toJson .Values.shared.agentLabels }}
      ports: [{protocol: TCP, port: 8080}]
    - ports: [{protocol: TCP, port: 9090}]
{{- end }}
