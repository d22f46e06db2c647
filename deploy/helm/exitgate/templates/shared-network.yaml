{{- if eq .Values.mode "shared" }}
{{- $others := include "exitgate.otherNamespaces" . | fromJsonArray }}
{{- range $namespace := prepend $others "" }}
---
# An agent's pod can reach nothing, not even the cluster's DNS, and nothing can connect to it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "exitgate.name" $ }}-confined
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "exitgate.labels" $ | nindent 4 }}
  # Or uninstalling the gate would set its agents free.
  annotations: {helm.sh/resource-policy: keep}
spec:
  podSelector:
    matchLabels: {{ toJson $.Values.shared.agentLabels }}
  policyTypes: [Ingress, Egress]
---
# Except its gate.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "exitgate.name" $ }}-agents
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "exitgate.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{ include "exitgate.agentLabels" $ }}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {{- include "exitgate.gateLabels" $ | nindent 14 }}
          {{- if $namespace }}
          namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
          {{- end }}
      ports: [{protocol: TCP, port: 8080}]
{{- end }}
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
            matchLabels: {{ include "exitgate.agentLabels" . }}
        {{- range $others }}
        - podSelector:
            matchLabels: {{ include "exitgate.agentLabels" $ }}
          namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
        {{- end }}
      ports: [{protocol: TCP, port: 8080}]
    - ports: [{protocol: TCP, port: 9090}]
{{- end }}
