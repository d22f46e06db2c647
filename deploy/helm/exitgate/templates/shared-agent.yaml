{{- if eq .Values.mode "shared" }}
{{- $name := include "exitgate.name" . }}
{{- if contains "PRIVATE KEY" .Values.shared.ca }}
{{- fail "shared.ca holds a private key, and agents can read it. Give it ca.pem alone" }}
{{- end }}
{{- if .Values.shared.ca }}
{{- range prepend (include "exitgate.otherNamespaces" . | fromJsonArray) "" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-ca
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "exitgate.labels" $ | nindent 4 }}
data:
  ca.pem: {{ quote $.Values.shared.ca }}
{{- end }}
{{- end }}
{{- if and .Values.agent.enabled (or .Values.agent.client .Values.shared.trustNetwork) }}
{{- $_ := required "the agent needs the CA: --set-file shared.ca=keys/ca.pem" .Values.shared.ca }}
{{- $host := printf "$(%s_SERVICE_HOST)" ($name | upper | replace "-" "_") }}
{{- $address := printf (ternary "[%s]:8080" "%s:8080" .Values.shared.ipv6) $host }}
{{- /* A Job cannot be changed, and must not stand in the way of a new image for the gate. */}}
{{- $job := lookup "batch/v1" "Job" .Release.Namespace (printf "%s-agent" $name) }}
{{- $waiting := dig "spec" "template" "spec" "initContainers" list $job | first | default .Values.gate }}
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
  {{- include "exitgate.job" . | nindent 2 }}
  template:
    metadata:
      labels: {{- include "exitgate.jobLabels" (dict "chart" . "labels" (include "exitgate.agentLabels" . | fromJson)) | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "exitgate.pod" (dict "chart" . "account" .Values.agent.serviceAccountName "own" .Values.agent) | nindent 6 }}
      restartPolicy: Never
      initContainers:
        # The Job has one try, and is made at the same moment as the gate.
        - name: wait
          image: {{ quote $waiting.image }}
          imagePullPolicy: {{ $waiting.imagePullPolicy }}
          resources: {{ toJson .Values.agent.resources }}
          {{- include "exitgate.unprivileged" .Values.agent.runAsUser | nindent 10 }}
          command: [python3, -I, -c, {{ .Files.Get "files/wait.py" | quote }}, {{ quote $address }}]
      containers:
        - command: {{ toJson .Values.agent.command }}
          {{- with .Values.agent.envSecret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          env:
            # With no DNS, the gate is found by the variable that Kubernetes sets for its Service.
            {{- range list "HTTP_PROXY" "HTTPS_PROXY" "http_proxy" "https_proxy" "YARN_HTTP_PROXY" "YARN_HTTPS_PROXY" }}
            - {name: {{ . }}, value: "http://{{ $login }}{{ $address }}"}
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
