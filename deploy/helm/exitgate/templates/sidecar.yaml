{{- if and (eq .Values.mode "sidecar") .Values.agent.enabled }}
{{- if eq (int .Values.agent.runAsUser) 65532 }}
{{- fail "agent.runAsUser cannot be 65532: that is the gate's user, whose traffic leaves the pod freely" }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "exitgate.name" . }}-agent
  labels: {{- include "exitgate.labels" . | nindent 4 }}
spec:
  {{- include "exitgate.job" . | nindent 2 }}
  template:
    metadata:
      labels: {{- include "exitgate.jobLabels" (dict "chart" . "labels" dict) | nindent 8 }}
      {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- if .Values.serviceAccountName }}
      {{- /* Or these clouds' webhooks would mount the account's token in every container. */}}
      {{- $_ := set $annotations "eks.amazonaws.com/skip-containers" "agent" }}
      {{- $_ := set $annotations "azure.workload.identity/skip-containers" "agent" }}
      {{- end }}
      annotations: {{ toJson $annotations }}
    spec:
      {{- include "exitgate.pod" (dict "chart" . "account" .Values.serviceAccountName "own" .Values.agent) | nindent 6 }}
      enableServiceLinks: false
      restartPolicy: Never
      initContainers:
        - name: lockdown
          {{- include "exitgate.gateImage" . | nindent 10 }}
          # In the pod's spec, which cannot be changed, and not in a ConfigMap, which can.
          command: [sh, -c, 'printf %s "$0" | nft -f -']
          args: [{{ .Files.Get "files/lockdown.nft" | quote }}]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
        - name: settings
          {{- include "exitgate.gateImage" . | nindent 10 }}
          {{- include "exitgate.unprivileged" 65532 | nindent 10 }}
          args: [env, --policy=/etc/exitgate/policy.yaml, --into=/exitgate]
          volumeMounts:
            - {name: policy, mountPath: /etc/exitgate, readOnly: true}
            - {name: state, mountPath: /var/lib/exitgate}
            - {name: public, mountPath: /exitgate}
            {{- range .Values.gate.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
        - restartPolicy: Always
          {{- include "exitgate.gate" . | nindent 10 }}
      containers:
        - command: [sh, -c, '. /exitgate/env.sh && exec "$@"', sh]
          args: {{ toJson .Values.agent.command }}
          env: {{- include "exitgate.agentEnv" . | nindent 12 }}
          {{- include "exitgate.agent" . | nindent 10 }}
      volumes:
        {{- include "exitgate.gateVolumes" . | nindent 8 }}
        {{- include "exitgate.agentVolumes" . | nindent 8 }}
        - {name: public, emptyDir: {}}
{{- end }}
