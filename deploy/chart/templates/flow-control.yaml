apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
{{ include "holdfast.metadata" (dict "root" $ "name" "holdfast") }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ .Values.flowControl.shares }}
    lendablePercent: 50
    borrowingLimitPercent: 100
    limitResponse:
      type: Queue
      # All agents are one user, and so one flow. More queues would sort nothing.
      queuing:
        queues: 1
        handSize: 1
        # Room for one request from each node of the largest cluster: a refusal would add a wait.
        queueLengthLimit: 5000
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "holdfast.metadata" (dict "root" $ "name" "holdfast") }}
spec:
  # Ahead of system-leader-election, at 100, which takes the Lease reads of all of kube-system.
  matchingPrecedence: 90
  priorityLevelConfiguration:
    name: holdfast
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: holdfast
            namespace: {{ .Release.Namespace | quote }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [kube-node-lease]
          verbs: [get, watch, patch]
