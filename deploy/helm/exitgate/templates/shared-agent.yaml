{{- if eq .Values.mode "shared" }}
{{- $name := include "exitgate.name" . }}
{{- if contains "PRIVATE KEY" .Values.shared.ca }}
{{- fail "shared.ca holds a private key, and agents can read it. Give it ca.pem alone" }}
{{- end }}
{{- if .Values.shared.ca }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-ca
  labels: {{- include "exitgate.labels" . | nindent 4 }}
data:
  ca.pem: {{ quote .Values.shared.ca }}
{{- end }}
{{- if and .Values.agent.enabled (or .Values.agent.client .Values.shared.trustNetwork) }}
{{- $_ := required "the agent needs the CA: --set-file shared.ca=keys/ca.pem" .Values.shared.ca }}
{{- $login := "" }}
{{- if .Values.agent.client }}
{{- $_ := required "agent.client needs agent.envSecret, which holds its token" .Values.agent.envSecret }}
{{- $login = printf "%s:$(EXITGATE_TOKEN)@" .Values.agent.client }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-agent
  labels: {{- include "exitgate.labels" . | nindent 4 }}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- merge (include "exitgate.labels" . | fromYaml) .Values.shared.agentLabels | toYaml | nindent 8 }}
    spec:
      {{- include "exitgate.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - command: {{ toJson .Values.agent.command }}
          {{- with .Values.agent.envSecret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          env:
            # With no DNS, the gate is found by the variable that Kubernetes sets for its Service.
            {{- range list "HTTP_PROXY" "HTTPS_PROXY" "http_proxy" "https_proxy" }}
            - {name: {{ . }}, value: "http://{{ $login }}$({{ $name | upper | replace "-" "_" }}_SERVICE_HOST):8080"}
            {{- end }}
            {{- range $.Files.Lines "files/ca-variables" }}
            - {name: {{ . }}, value: /exitgate/ca.pem}
            {{- end }}
            - {name: NO_PROXY, value: "localhost,127.0.0.1,::1"}
            - {name: no_proxy, value: "localhost,127.0.0.1,::1"}
            {{- include "exitgate.agentEnv" . | nindent 12 }}
          {{- include "exitgate.agent" . | nindent 10 }}
      volumes:
        {{- include "exitgate.agentVolumes" . | nindent 8 }}
        - {name: public, configMap: {name: {{ $name }}-ca}}
{{- end }}
{{- end }}
