{{- define "exitgate.name" -}}
{{- ternary .Release.Name (printf "%s-exitgate" .Release.Name) (contains "exitgate" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "exitgate.labels" -}}
app.kubernetes.io/name: exitgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "exitgate.gateLabels" -}}
{{ include "exitgate.labels" . }}
app.kubernetes.io/component: gate
{{- end }}

{{/* What a pod needs in order to reach this release's gate, and no other's. */}}
{{- define "exitgate.agentLabels" -}}
{{- merge (dict "exitgate/gate" (include "exitgate.name" .)) .Values.shared.agentLabels | toJson -}}
{{- end }}

{{/* The other namespaces that agents are in, as a JSON list. */}}
{{- define "exitgate.otherNamespaces" -}}
{{- without (.Values.shared.agentNamespaces | default list) .Release.Namespace | uniq | toJson -}}
{{- end }}

{{/* Takes the chart, the pod's service account, and `own`, whose placement replaces that of every pod. */}}
{{- define "exitgate.pod" -}}
{{- $values := .chart.Values -}}
automountServiceAccountToken: false
{{- with .account }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" "runtimeClassName" }}
{{- with get $.own $key | default (get $values $key) }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
securityContext:
  seccompProfile: {type: RuntimeDefault}
# Longer than the gate's drain.
terminationGracePeriodSeconds: 40
{{- end }}

{{/* Takes the chart, and the labels that the agent's Job must have. */}}
{{- define "exitgate.jobLabels" -}}
{{- $values := .chart.Values -}}
{{- merge .labels (include "exitgate.labels" .chart | fromYaml) ($values.agent.podLabels | default dict) ($values.podLabels | default dict) | toYaml -}}
{{- end }}

{{- define "exitgate.job" -}}
backoffLimit: 0
{{- if not (kindIs "invalid" .Values.agent.ttlSecondsAfterFinished) }}
ttlSecondsAfterFinished: {{ int .Values.agent.ttlSecondsAfterFinished }}
{{- end }}
{{- end }}

{{/* Takes a user's number. */}}
{{- define "exitgate.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ int . }}
  runAsGroup: {{ int . }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "exitgate.gateImage" -}}
image: {{ .Values.gate.image | quote }}
imagePullPolicy: {{ .Values.gate.imagePullPolicy }}
{{- $cpu := ternary .Values.shared.targetCpu "100m" (eq .Values.mode "shared") }}
resources: {{ merge (deepCopy .Values.gate.resources) (dict "requests" (dict "cpu" $cpu)) | toJson }}
{{- end }}

{{- define "exitgate.gate" -}}
{{- $shared := eq .Values.mode "shared" -}}
name: gate
{{ include "exitgate.gateImage" . }}
{{ include "exitgate.unprivileged" 65532 }}
args:
  - serve
  - --policy=/etc/exitgate/policy.yaml
  - --audit=-
  - "--listen={{ ternary "[$(POD_IP)]" "127.0.0.1" $shared }}:8080"
  - "--admin=[$(POD_IP)]:9090"
  {{- if and $shared .Values.shared.trustNetwork }}
  - --trust-network
  {{- end }}
  {{- include "exitgate.optionArgs" . | nindent 2 }}
  {{- range .Values.gate.args }}
  - {{ quote . }}
  {{- end }}
env:
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
  {{- include "exitgate.optionEnv" . | nindent 2 }}
  {{- range .Values.gate.env }}
  - {{ toJson . }}
  {{- end }}
ports:
  - {name: admin, containerPort: 9090}
  {{- if $shared }}
  - {name: proxy, containerPort: 8080}
  {{- end }}
  {{- if (.Values.control).tokenSecret }}
  - {name: control, containerPort: 8081}
  {{- end }}
startupProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 1, failureThreshold: 120}
readinessProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 5, timeoutSeconds: 3}
livenessProbe: {httpGet: {path: /healthz, port: admin}, timeoutSeconds: 5, failureThreshold: 6}
volumeMounts:
  # Whole directories, since a subPath would never see a change.
  - {name: policy, mountPath: /etc/exitgate, readOnly: true}
  - {name: state, mountPath: /var/lib/exitgate}
  - {name: gate-tmp, mountPath: /tmp}
  {{- if .Values.gate.secret }}
  - {name: secrets, mountPath: /run/secrets/exitgate, readOnly: true}
  {{- end }}
  {{- if and $shared .Values.shared.reloadCa }}
  - {name: keys, mountPath: /keys, readOnly: true}
  {{- end }}
  {{- include "exitgate.optionMounts" . | nindent 2 }}
  {{- range .Values.gate.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "exitgate.gateVolumes" -}}
- name: policy
  configMap: {{ include "exitgate.policySource" . }}
- {name: state, emptyDir: {}}
- {name: gate-tmp, emptyDir: {}}
{{- with .Values.gate.secret }}
- {name: secrets, secret: {secretName: {{ quote . }}, defaultMode: 0444}}
{{- end }}
{{- include "exitgate.optionVolumes" . }}
{{- range .Values.gate.extraVolumes }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* All of the agent's container but its command and its variables. */}}
{{- define "exitgate.agent" -}}
name: agent
image: {{ .Values.agent.image | quote }}
imagePullPolicy: {{ .Values.agent.imagePullPolicy }}
resources: {{ toJson .Values.agent.resources }}
{{ include "exitgate.unprivileged" .Values.agent.runAsUser }}
workingDir: /work
volumeMounts:
  - {name: public, mountPath: /exitgate, readOnly: true}
  {{- $paths := list }}
  {{- range .Values.agent.extraVolumeMounts }}
  {{- $paths = append $paths (clean .mountPath) }}
  - {{ toJson . }}
  {{- end }}
  {{- range list "work" "tmp" }}
  {{- if not (has (printf "/%s" .) $paths) }}
  - {name: {{ . }}, mountPath: /{{ . }}}
  {{- end }}
  {{- end }}
{{- end }}

{{- define "exitgate.agentEnv" -}}
- {name: HOME, value: /tmp}
- {name: NODE_USE_ENV_PROXY, value: "1"}
{{- range .Values.agent.env }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "exitgate.agentVolumes" -}}
- {name: work, emptyDir: {}}
- {name: tmp, emptyDir: {}}
{{- range .Values.agent.extraVolumes }}
- {{ toJson . }}
{{- end }}
{{- end }}
