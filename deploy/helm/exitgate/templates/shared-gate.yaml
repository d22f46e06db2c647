{{- if eq .Values.mode "shared" }}
{{- $name := include "exitgate.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "exitgate.gateLabels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "exitgate.gateLabels" . | nindent 6 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {{- merge (include "exitgate.gateLabels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "exitgate.pod" (dict "chart" . "account" .Values.serviceAccountName "own" dict) | nindent 6 }}
      # Or a Service named exitgate would set EXITGATE_* variables.
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "exitgate.gateLabels" . | nindent 14 }}
      initContainers:
        # A copy, because the approvals socket needs a state directory that can be written.
        - name: keys
          {{- include "exitgate.gateImage" . | nindent 10 }}
          {{- include "exitgate.unprivileged" 65532 | nindent 10 }}
          command:
            - sh
            - -ec
            - |
              install -d -m 700 /var/lib/exitgate/state
              cd /keys
              {{- if .Values.shared.reloadCa }}
              install -m 600 placeholder.key seal.key /var/lib/exitgate/state
              test -s ca.pem
              ln -sf /keys/ca.pem /keys/ca.key /var/lib/exitgate/state
              {{- else }}
              install -m 600 ca.pem ca.key placeholder.key seal.key /var/lib/exitgate/state
              {{- end }}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: state, mountPath: /var/lib/exitgate}
      containers:
        # New connections come for a moment after the pod has been told to stop.
        - lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          {{- include "exitgate.gate" . | nindent 10 }}
      volumes:
        {{- include "exitgate.gateVolumes" . | nindent 8 }}
        - {name: keys, secret: {secretName: {{ quote .Values.shared.keysSecret }}, defaultMode: 0444}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "exitgate.gateLabels" . | nindent 4 }}
spec:
  {{- with .Values.shared.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{- include "exitgate.gateLabels" . | nindent 4 }}
  ports:
    - {name: proxy, port: 8080, targetPort: proxy}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels: {{- include "exitgate.gateLabels" . | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ .Values.shared.minReplicas }}
  maxReplicas: {{ .Values.shared.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: {{ quote .Values.shared.targetCpu }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "exitgate.gateLabels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "exitgate.gateLabels" . | nindent 6 }}
{{- end }}
