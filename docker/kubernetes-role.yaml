# What the pipeline needs in a pool's namespace. The workers' pods need no permission at all.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: raiden-perf
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, list, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
