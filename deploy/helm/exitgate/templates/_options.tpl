{{/*
The ceiling, the store, the control listener and notifications.
After `helm upgrade --reuse-values` a value may be absent, hence (.Values.store).url and the defaults.
*/}}

{{/* Each flag that takes a file from a Secret. The file is /run/secrets/FLAG/KEY, in the gate alone. */}}
{{- define "exitgate.secretFiles" -}}
{{- with (.Values.store).passwordSecret }}
store-password-file: {secret: {{ quote . }}, key: {{ $.Values.store.passwordKey | default "password" | quote }}}
{{- end }}
{{- with (.Values.store).caSecret }}
store-ca: {secret: {{ quote . }}, key: {{ $.Values.store.caKey | default "ca.crt" | quote }}}
{{- end }}
{{- with (.Values.control).tokenSecret }}
control-token-file: {secret: {{ quote . }}, key: {{ $.Values.control.tokenKey | default "token" | quote }}}
{{- end }}
{{- with (.Values.control).tlsSecret }}
control-cert: {secret: {{ quote . }}, key: tls.crt}
control-key: {secret: {{ quote . }}, key: tls.key}
{{- end }}
{{- with (.Values.notify).caSecret }}
notify-ca: {secret: {{ quote . }}, key: {{ $.Values.notify.caKey | default "ca.crt" | quote }}}
{{- end }}
{{- with (.Values.notify).signingSecret }}
notify-secret-file: {secret: {{ quote . }}, key: {{ $.Values.notify.signingKey | default "secret" | quote }}}
{{- end }}
{{- end }}

{{/* As variables, since a Secret can fill one, and `kubectl exec ... exitgate jobs list` needs them too. */}}
{{- define "exitgate.optionEnv" -}}
{{- if or .Values.ceiling .Values.ceilingConfigMap }}
- {name: EXITGATE_WITHIN, value: /etc/exitgate-ceiling/ceiling.yaml}
{{- end }}
{{- if (.Values.control).tokenSecret }}
- {name: EXITGATE_CONTROL, value: "[$(POD_IP)]:8081"}
{{- end }}
{{- range $name, $option := dict "STORE" .Values.store "NOTIFY" .Values.notify }}
{{- if ($option).url }}
- {name: EXITGATE_{{ $name }}, value: {{ quote $option.url }}}
{{- else if ($option).urlSecret }}
- name: EXITGATE_{{ $name }}
  valueFrom: {secretKeyRef: {name: {{ quote $option.urlSecret }}, key: {{ $option.urlKey | default "url" | quote }}}}
{{- end }}
{{- end }}
{{- range $flag, $file := include "exitgate.secretFiles" . | fromYaml }}
- {name: EXITGATE_{{ $flag | upper | replace "-" "_" }}, value: "/run/secrets/{{ $flag }}/{{ $file.key }}"}
{{- end }}
{{- end }}

{{- define "exitgate.flagOf" -}}
--{{ trimPrefix "EXITGATE_" .name | lower | replace "_" "-" }}
{{- end }}

{{/* And as flags, which an older image refuses, where it would ignore a variable. A webhook's URL is secret. */}}
{{- define "exitgate.optionArgs" -}}
{{- range include "exitgate.optionEnv" . | fromYamlArray }}
{{- if ne .name "EXITGATE_NOTIFY" }}
- {{ printf "%s=%s" (include "exitgate.flagOf" .) (.value | default (printf "$(%s)" .name)) | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "exitgate.optionMounts" -}}
{{- if or .Values.ceiling .Values.ceilingConfigMap }}
- {name: ceiling, mountPath: /etc/exitgate-ceiling, readOnly: true}
{{- end }}
{{- range $flag, $_ := include "exitgate.secretFiles" . | fromYaml }}
- {name: {{ $flag }}, mountPath: /run/secrets/{{ $flag }}, readOnly: true}
{{- end }}
{{- end }}

{{- define "exitgate.optionVolumes" -}}
{{- if or .Values.ceiling .Values.ceilingConfigMap }}
- {name: ceiling, configMap: {{ include "exitgate.ceilingSource" . }}}
{{- end }}
{{- range $flag, $file := include "exitgate.secretFiles" . | fromYaml }}
- name: {{ $flag }}
  secret:
    secretName: {{ quote $file.secret }}
    items: [{key: {{ quote $file.key }}, path: {{ quote $file.key }}}]
    defaultMode: 0444
{{- end }}
{{- end }}
