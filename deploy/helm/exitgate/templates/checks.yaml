{{- /* Makes no object. It refuses values that would be ignored, or would undo the confinement. */}}
{{- $shared := eq .Values.mode "shared" }}
{{- $store := .Values.store | default dict }}
{{- $control := .Values.control | default dict }}
{{- $notify := .Values.notify | default dict }}
{{- $hasStore := or $store.url $store.urlSecret }}

{{- /* The ceiling, the store and notifications. */}}
{{- if and .Values.ceilingConfigMap (or .Values.ceiling .Values.ceilingFiles) }}
{{- fail "give ceilingConfigMap, or ceiling and ceilingFiles, but not both" }}
{{- end }}
{{- if and .Values.ceilingFiles (not .Values.ceiling) }}
{{- fail "ceilingFiles needs ceiling" }}
{{- end }}
{{- if or (and $store.url $store.urlSecret) (and $notify.url $notify.urlSecret) }}
{{- fail "under store and notify, give url or urlSecret, but not both" }}
{{- end }}
{{- if and (or $store.passwordSecret $store.caSecret) (not $hasStore) }}
{{- fail "store.passwordSecret and store.caSecret need store.url or store.urlSecret" }}
{{- end }}
{{- if regexMatch "://[^/@]*:[^/@]*@" ($store.url | default "") }}
{{- fail "store.url holds a password. Move it to store.passwordSecret" }}
{{- end }}
{{- if and $store.caSecret $store.url (not (hasPrefix "rediss:" $store.url)) }}
{{- fail "store.caSecret is for TLS. Write rediss:// in store.url" }}
{{- end }}
{{- if ne (empty $notify.signingSecret) (empty (or $notify.url $notify.urlSecret)) }}
{{- fail "notify.signingSecret and notify.url, or notify.urlSecret, go together" }}
{{- end }}
{{- if and $notify.caSecret (not $notify.signingSecret) }}
{{- fail "notify.caSecret needs notify.url, or notify.urlSecret" }}
{{- end }}
{{- if and (not $shared) (or $hasStore $control.tokenSecret .Values.shared.agentNamespaces .Values.agent.serviceAccountName) }}
{{- fail "store, control, shared.agentNamespaces and agent.serviceAccountName need mode=shared: a sidecar has keys of its own, and is in the agent's pod" }}
{{- end }}

{{- /* The control listener. */}}
{{- if $control.tokenSecret }}
{{- if and (not $hasStore) (gt (int .Values.shared.maxReplicas) 1) }}
{{- fail "control needs a store, or a job would be known to one replica only. Set store.url, or shared.minReplicas=1 and shared.maxReplicas=1" }}
{{- end }}
{{- if not (or $control.tlsSecret .Values.shared.trustNetwork) }}
{{- fail "control needs control.tlsSecret, or shared.trustNetwork to send its token in the clear" }}
{{- end }}
{{- if not $control.from }}
{{- fail "control.from must name the pods that may call the control listener" }}
{{- end }}
{{- else if or $control.tlsSecret $control.from }}
{{- fail "control needs control.tokenSecret" }}
{{- end }}

{{- /* A later flag or variable would win over the chart's. */}}
{{- range $ours := include "exitgate.optionEnv" . | fromYamlArray }}
{{- $flag := include "exitgate.flagOf" $ours }}
{{- range $.Values.gate.args }}
{{- if eq (splitList "=" . | first) $flag }}
{{- fail (printf "gate.args has %s, which other values already set" $flag) }}
{{- end }}
{{- end }}
{{- range $.Values.gate.env }}
{{- if eq .name $ours.name }}
{{- fail (printf "gate.env has %s, which other values already set" .name) }}
{{- end }}
{{- end }}
{{- end }}

{{- /* The NetworkPolicies select by these labels. */}}
{{- $reserved := merge (include "exitgate.agentLabels" . | fromJson) (include "exitgate.gateLabels" . | fromYaml) }}
{{- range keys (.Values.podLabels | default dict) (.Values.agent.podLabels | default dict) }}
{{- if or (hasKey $reserved .) (hasPrefix "exitgate/" .) }}
{{- fail (printf "podLabels cannot set %s: the chart tells gates from confined agents by it" .) }}
{{- end }}
{{- end }}

{{- /* A container mounts only its own extra volumes, and not over the chart's files. */}}
{{- $taken := list "policy" "ceiling" "state" "gate-tmp" "secrets" "keys" "public" "work" "tmp" }}
{{- $taken = concat $taken (keys (include "exitgate.secretFiles" . | fromYaml)) }}
{{- range $who := list "gate" "agent" }}
{{- $own := list }}
{{- range (get $.Values $who).extraVolumes }}
{{- if has .name $taken }}
{{- fail (printf "%s.extraVolumes: the name %s is taken" $who .name) }}
{{- end }}
{{- $own = append $own .name }}
{{- $taken = append $taken .name }}
{{- end }}
{{- range (get $.Values $who).extraVolumeMounts }}
{{- if not (has .name $own) }}
{{- fail (printf "%s.extraVolumeMounts: %s is not in %s.extraVolumes" $who .name $who) }}
{{- end }}
{{- $ours := "^(/var)?/(exitgate|keys|(etc|opt|lib)/exitgate(-ceiling)?|run/secrets/(exitgate|(store|control|notify)-[a-z-]+))(/|$)" }}
{{- if regexMatch $ours (printf "/%s" .mountPath | clean) }}
{{- fail (printf "%s.extraVolumeMounts: %s would cover the chart's own files" $who .mountPath) }}
{{- end }}
{{- end }}
{{- end }}

{{- /* The agent gets nothing of the node's or of the gate's. */}}
{{- $private := compact (list $store.urlSecret $store.passwordSecret $control.tokenSecret $control.tlsSecret $notify.urlSecret $notify.signingSecret) }}
{{- $variables := list .Values.agent.envSecret }}
{{- range .Values.agent.env }}
{{- $variables = append $variables ((.valueFrom).secretKeyRef).name }}
{{- end }}
{{- range compact $variables }}
{{- if has . $private }}
{{- fail (printf "the Secret %s is the gate's. Give the agent's variables one of their own" .) }}
{{- end }}
{{- end }}
{{- $private = concat $private (compact (list .Values.gate.secret .Values.shared.keysSecret)) }}
{{- range .Values.gate.extraVolumes }}
{{- range prepend ((.projected).sources | default list) . }}
{{- $private = append $private (or (.secret).secretName (.secret).name) | compact }}
{{- end }}
{{- end }}
{{- range $volume := .Values.agent.extraVolumes }}
{{- if hasKey . "hostPath" }}
{{- fail (printf "agent.extraVolumes: %s is a hostPath, and a socket on the node is a way round the gate" .name) }}
{{- end }}
{{- range prepend ((.projected).sources | default list) . }}
{{- if or (has (or (.secret).secretName (.secret).name) $private) (and (not $shared) (hasKey . "serviceAccountToken")) }}
{{- fail (printf "agent.extraVolumes: %s would give the agent a credential of the gate's" $volume.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- if and .Values.serviceAccountName (eq .Values.serviceAccountName (.Values.agent.serviceAccountName | default "")) }}
{{- fail "agent.serviceAccountName is the gate's account, so the agent could get the gate's cloud identity" }}
{{- end }}
