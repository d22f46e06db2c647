# sidecar: a gate in the agent's own pod. shared: a Deployment of gates for many agents' pods.
mode: sidecar

# The policy, and files that it names, by paths such as teams/a.yaml:
#   --set-file policy=policy.yaml --set-file 'policyFiles.teams/a\.yaml=teams/a.yaml'
# Edits reload. Once a path has a directory, the pod's spec lists the files: adding or removing one then
# replaces the replicas, and a sidecar's Job must be made anew. The same holds for ceilingFiles.
policy: |
  version: 1
policyFiles: {}
# Or a ConfigMap of yours that has policy.yaml. It can have no directories.
policyConfigMap: ""

# A policy that must allow each request too: a ConfigMap of the security team's that has ceiling.yaml.
# It is in the release's namespace, and no gate starts without it. Whoever can change these values can remove it.
ceilingConfigMap: ""
# Or its text, and files that it names.
ceiling: ""
ceilingFiles: {}

# Below, each ...Secret names a Secret of yours, and each ...Key the key in it.
# Under `shared`: Valkey or Redis, through which the replicas act as one. The chart does not run it.
# A URL is read only at the start, and the password for each connection.
store:
  # redis://[USER@]HOST[:PORT][/DATABASE], or rediss:// for TLS. Give url or urlSecret.
  url: ""
  urlSecret: ""
  urlKey: url
  passwordSecret: ""
  passwordKey: password
  caSecret: ""
  caKey: ca.crt

# Under `shared`: the API for jobs and approvals, on port 8081 of the Service NAME-control.
# It needs a store, or shared.minReplicas and shared.maxReplicas of 1. When you start a job, give `proxy` as
# http://ADDRESS:8080 with the address of the gate's Service, and `ca` as its path in the job's pod: the
# defaults are one replica's own.
control:
  # This turns it on.
  tokenSecret: ""
  tokenKey: token
  # With tls.crt and tls.key, for NAME-control.NAMESPACE.svc, read only at the start.
  # Required, unless shared.trustNetwork is set.
  tlsSecret: ""
  # Who may connect: NetworkPolicy peers, with podSelector, namespaceSelector or both. However wide they are,
  # the chart leaves out confined pods, and those labelled exitgate/gate or app.kubernetes.io/name: exitgate.
  # It cannot do that for an ipBlock, and refuses one.
  from: []

# Signed webhooks. Give url, or urlSecret if the URL holds a token, and signingSecret. All are read only at the start.
notify:
  url: ""
  urlSecret: ""
  urlKey: url
  signingSecret: ""
  signingKey: secret
  caSecret: ""
  caKey: ca.crt

imagePullSecrets: []
# On every pod of the chart's: to turn off a service mesh's injection, or to have metrics scraped.
podAnnotations: {}
# On every pod too. The chart's own labels are refused.
# Beware that one of yours may match another NetworkPolicy that allows egress, which is a way round the gate.
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
# For a sidecar, the runtime must support nftables, or the pod does not start.
runtimeClassName: ""
# An account of yours, for the pod that has the gate. Its token is not mounted.
# A sidecar shares it with the agent. The chart keeps EKS's and Azure's identity webhooks out of the agent's
# container, and no others.
serviceAccountName: ""

gate:
  image: exitgate
  imagePullPolicy: IfNotPresent
  # A Secret of yours. Each key is a file in /run/secrets/exitgate, in the gate alone.
  secret: ""
  # More flags for `exitgate serve`, and variables.
  args: []
  env: []
  # No mount may cover the chart's own files.
  extraVolumes: []
  extraVolumeMounts: []
  # Unless you name one, the request for CPU is 100m, or under `shared` its targetCpu.
  resources:
    requests: {memory: 128Mi}
    limits: {memory: 512Mi}

# The agent's Job. Under `shared` it is optional: any pod with shared.agentLabels is confined.
agent:
  enabled: true
  # Any image that has sh.
  image: exitgate-agent
  imagePullPolicy: IfNotPresent
  # As in any pod, $(NAME) is replaced by that variable, and $$ by $.
  command: [exitgate-agent, --help]
  # Not 65532, which is the gate's user, and which a sidecar's firewall lets out.
  runAsUser: 1000
  env: []
  resources: {}
  # A mount at /work or /tmp takes the place of the empty one. Refused: a hostPath, a volume or Secret of the
  # gate's, a mount over the chart's files, and beside a sidecar an account's token.
  extraVolumes: []
  extraVolumeMounts: []
  # Deletes the finished Job after this long, with its logs and a sidecar's audit log.
  # The next `helm upgrade` then runs the task again.
  ttlSecondsAfterFinished: null
  # Added to those for every pod.
  podLabels: {}
  # Each replaces the one for every pod.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  runtimeClassName: ""
  # Under `shared`: an account that is not the gate's.
  serviceAccountName: ""
  # Under `shared`: its name in the policy's `clients`, and a Secret of yours with its token, as
  # EXITGATE_TOKEN, and its placeholders. The Job waits up to ten minutes for the gate.
  client: ""
  envSecret: ""

shared:
  # A Secret of yours with ca.pem, ca.key, placeholder.key and seal.key, which all replicas share.
  # They read it at their start. A new placeholder.key ends every job, and agents need new placeholders.
  keysSecret: exitgate-keys
  # The content of that ca.pem, for agents' pods: --set-file shared.ca=keys/ca.pem
  ca: ""
  # Follow changes to that Secret's ca.pem and ca.key with no restart, to rotate the CA.
  reloadCa: false
  # Serve a policy that has no `clients`. Then any pod that can reach the gate can use its secrets.
  # It also lets the control listener do without TLS.
  trustNetwork: false
  # Whether the cluster's Services get IPv6 addresses.
  ipv6: false
  # A pod with all of these is confined. Helm adds yours to this one, unless you set it to null.
  # To reach the gate, the pod also needs exitgate/gate, with the name of the gate's Service.
  agentLabels:
    exitgate/confined: "true"
  # Other namespaces, which must exist, where such pods are confined and can reach the gate.
  # In any that is not listed, the labels confine nothing.
  agentNamespaces: []
  # A fixed address for the gate's Service, since agents in those namespaces cannot look it up.
  clusterIP: ""
  # Without a store, each replica has its own rates, budgets, jobs and approvals. For exact ones, set both to 1.
  minReplicas: 2
  maxReplicas: 20
  # The autoscaler adds a replica for each targetCpu in use. A replica uses one core at most.
  targetCpu: 500m
