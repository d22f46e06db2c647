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

{{- define "exitgate.pod" -}}
automountServiceAccountToken: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  seccompProfile: {type: RuntimeDefault}
# Longer than the gate's drain.
terminationGracePeriodSeconds: 40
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
  {{- range .Values.gate.args }}
  - {{ quote . }}
  {{- end }}
env:
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
  {{- range .Values.gate.env }}
  - {{ toJson . }}
  {{- end }}
ports:
  - {name: admin, containerPort: 9090}
  {{- if $shared }}
  - {name: proxy, containerPort: 8080}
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
{{- end }}

{{- define "exitgate.gateVolumes" -}}
- name: policy
  configMap: {name: {{ .Values.policyConfigMap | default (printf "%s-policy" (include "exitgate.name" .)) | quote }}}
- {name: state, emptyDir: {}}
- {name: gate-tmp, emptyDir: {}}
{{- with .Values.gate.secret }}
- {name: secrets, secret: {secretName: {{ quote . }}, defaultMode: 0444}}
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
  - {name: work, mountPath: /work}
  - {name: tmp, mountPath: /tmp}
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
{{- end }}
