# sidecar: a gate in the agent's own pod. shared: a Deployment of gates for many agents' pods.
mode: sidecar

# The policy, and files that it names, by paths such as teams/a.yaml. Or name a ConfigMap of yours that has policy.yaml.
policy: |
  version: 1
policyFiles: {}
policyConfigMap: ""

# A policy that must allow each request too: a ConfigMap of the security team's that has ceiling.yaml.
ceilingConfigMap: ""
# Or its text, and files that it names.
ceiling: ""
ceilingFiles: {}

# Below, each ...Secret names a Secret of yours, and each ...Key the key in it.
# Under `shared`: Valkey or Redis, through which the replicas act as one.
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
control:
  # This turns it on.
  tokenSecret: ""
  tokenKey: token
  # With tls.crt and tls.key. Required, unless shared.trustNetwork is set.
  tlsSecret: ""
  # Who may connect: NetworkPolicy peers, with podSelector, namespaceSelector or both. Never an agent.
  from: []

# Signed webhooks. Give url or urlSecret, and signingSecret.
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
# On every pod too.
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
runtimeClassName: ""
# An account of yours, for the pod that has the gate. Its token is not mounted.
serviceAccountName: ""

gate:
  image: exitgate
  imagePullPolicy: IfNotPresent
  # A Secret of yours. Each key is a file in /run/secrets/exitgate, in the gate alone.
  secret: ""
  # More flags for `exitgate serve`, and variables.
  args: []
  env: []
  extraVolumes: []
  extraVolumeMounts: []
  # Unless you name one, the request for CPU is 100m, or under `shared` its targetCpu.
  resources:
    requests: {memory: 128Mi}
    limits: {memory: 512Mi}

# The agent's Job. Under `shared` it is optional: any pod with shared.agentLabels is confined.
agent:
  enabled: true
  image: exitgate-agent
  imagePullPolicy: IfNotPresent
  # As in any pod, $(NAME) is replaced by that variable, and $$ by $.
  command: [exitgate-agent, --help]
  runAsUser: 1000
  env: []
  resources: {}
  # A mount at /work or /tmp takes the place of the empty one.
  extraVolumes: []
  extraVolumeMounts: []
  # Deletes the finished Job and its logs after this long. The next `helm upgrade` then runs it again.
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
  # EXITGATE_TOKEN, and its placeholders.
  client: ""
  envSecret: ""

shared:
  # A Secret of yours with ca.pem, ca.key, placeholder.key and seal.key, which all replicas share.
  keysSecret: exitgate-keys
  # The content of that ca.pem, for agents' pods: --set-file shared.ca=keys/ca.pem
  ca: ""
  # Follow changes to that Secret's ca.pem and ca.key with no restart, to rotate the CA.
  reloadCa: false
  # Serve a policy that has no `clients`. Then any pod that can reach the gate can use its secrets.
  trustNetwork: false
  # Whether the cluster's Services get IPv6 addresses.
  ipv6: false
  # A pod with all of these is confined. Helm adds yours to this one, unless you set it to null.
  # To reach the gate, the pod also needs exitgate/gate, with the name of the gate's Service.
  agentLabels:
    exitgate/confined: "true"
  # Other namespaces, which must exist, where such pods are confined and can reach the gate.
  agentNamespaces: []
  # A fixed address for the gate's Service, since agents in those namespaces cannot look it up.
  clusterIP: ""
  minReplicas: 2
  maxReplicas: 20
  # A replica uses one core at most.
  targetCpu: 500m
