# Rendered from ../chart by `cargo xtask manifests`. Change it with an overlay.
---
# Source: holdfast/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: holdfast
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
---
# Source: holdfast/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: holdfast
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
data:
  config.yaml: |
    # Every key is optional. Running agents reload this file.

---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast
  labels:
    app.kubernetes.io/name: holdfast
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, watch, patch]
  - apiGroups: [flowcontrol.apiserver.k8s.io]
    resources: [flowschemas]
    resourceNames: [holdfast]
    verbs: [get]
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast-drain
  labels:
    app.kubernetes.io/name: holdfast
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast
  labels:
    app.kubernetes.io/name: holdfast
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holdfast
subjects:
  - kind: ServiceAccount
    name: holdfast
    namespace: "holdfast"
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast-drain
  labels:
    app.kubernetes.io/name: holdfast
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holdfast-drain
subjects:
  - kind: ServiceAccount
    name: holdfast
    namespace: "holdfast"
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: holdfast-node-leases
  namespace: "kube-node-lease"
  labels:
    app.kubernetes.io/name: holdfast
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, patch]
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: holdfast
  namespace: "default"
  labels:
    app.kubernetes.io/name: holdfast
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: holdfast-drain
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, create, patch, delete]

---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: holdfast-node-leases
  namespace: "kube-node-lease"
  labels:
    app.kubernetes.io/name: holdfast
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: holdfast-node-leases
subjects:
  - kind: ServiceAccount
    name: holdfast
    namespace: "holdfast"
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: holdfast
  namespace: "default"
  labels:
    app.kubernetes.io/name: holdfast
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: holdfast
subjects:
  - kind: ServiceAccount
    name: holdfast
    namespace: "holdfast"
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: holdfast-drain
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: holdfast-drain
subjects:
  - kind: ServiceAccount
    name: holdfast
    namespace: "holdfast"
---
# Source: holdfast/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: holdfast
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
      # A second pod could get neither the ports nor the store.
      maxSurge: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: holdfast
      annotations:
        kubectl.kubernetes.io/default-container: holdfast
    spec:
      serviceAccountName: holdfast
      priorityClassName: "system-node-critical"
      # The kubelet's health port is on the host's loopback.
      hostNetwork: true
      # The node's own resolver: cluster DNS may be part of the outage.
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      tolerations:
        - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: kubernetes.io/os
                operator: In
                values:
                - linux
              - key: kubernetes.io/arch
                operator: In
                values:
                - amd64
                - arm64
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: state-dir
          image: "localhost/holdfast:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [state-dir, share, /state]
          securityContext:
            # The kubelet makes the directory root's, and fsGroup skips host paths. Its owner needs
            # no capability to share it with the agent's group.
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsNonRoot: false
            runAsUser: 0
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 32Mi
          volumeMounts:
            - name: host-state
              mountPath: /state
      containers:
        - name: holdfast
          image: "localhost/holdfast:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [run]
          # Not flags, so that `holdfast doctor` finds them under `kubectl exec`.
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: HOLDFAST_CONFIG
              value: /etc/holdfast/config.yaml
            - name: HOLDFAST_LOG_FORMAT
              value: text
            - name: HOLDFAST_LOG_LEVEL
              value: info
            - name: HOLDFAST_METRICS_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            - name: HOLDFAST_METRICS_PORT
              value: "9848"
          ports:
            - name: metrics
              containerPort: 9848
          startupProbe:
            httpGet:
              host: "127.0.0.1"
              port: 9847
              path: /healthz
            periodSeconds: 1
            failureThreshold: 120
          # No API outage fails either probe of an agent that has started.
          livenessProbe:
            httpGet:
              host: "127.0.0.1"
              port: 9847
              path: /healthz
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              host: "127.0.0.1"
              port: 9847
              path: /readyz
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Only the helper that closes the kubelet's connection keeps NET_ADMIN.
            allowPrivilegeEscalation: false
            capabilities:
              add:
              - NET_ADMIN
              drop:
              - ALL
            readOnlyRootFilesystem: true
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 32Mi
          volumeMounts:
            - name: config
              mountPath: /etc/holdfast
              readOnly: true
            - name: host-state
              mountPath: /var/lib/holdfast
      volumes:
        - name: config
          configMap:
            name: holdfast
        - name: host-state
          hostPath:
            path: "/var/lib/holdfast"
            type: DirectoryOrCreate

---
# Source: holdfast/templates/flow-control.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: holdfast
  labels:
    app.kubernetes.io/name: holdfast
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
            namespace: "holdfast"
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [kube-node-lease]
          verbs: [get, watch, patch]

---
# Source: holdfast/templates/flow-control.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: holdfast
  labels:
    app.kubernetes.io/name: holdfast
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 20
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
# Source: holdfast/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: holdfast-own-lease
  labels:
    app.kubernetes.io/name: holdfast
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["coordination.k8s.io"]
        apiVersions: [v1]
        resources: [leases]
        operations: [UPDATE]
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: "kube-node-lease"
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:holdfast:holdfast'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
  validations:
    - expression: variables.node != ''
      message: the token names no node
      reason: Forbidden
    - expression: object.metadata.name == variables.node
      message: an agent may write only its own node's Lease
      reason: Forbidden
    - expression: |-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        [[dyn(object).?metadata.?annotations.orValue({}), dyn(oldObject).?metadata.?annotations.orValue({})]].all(pair,
          pair.all(side, side.all(k, k.startsWith('holdfast/') || pair[0][?k] == pair[1][?k]))) &&
        [[dyn(object).?spec.orValue({}), dyn(oldObject).?spec.orValue({})]].all(pair,
          pair.all(side, side.all(k, k == 'renewTime' || pair[0][?k] == pair[1][?k])))
      message: an agent may change only renewTime and the holdfast/ annotations
      reason: Forbidden
---
# Source: holdfast/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: holdfast-own-node
  labels:
    app.kubernetes.io/name: holdfast
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [UPDATE]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:holdfast:holdfast'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
  validations:
    - expression: variables.node != ''
      message: the token names no node
      reason: Forbidden
    - expression: object.metadata.name == variables.node
      message: an agent may write only its own Node
      reason: Forbidden
    - expression: |-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        [[dyn(object).?metadata.?annotations.orValue({}), dyn(oldObject).?metadata.?annotations.orValue({})]].all(pair,
          pair.all(side, side.all(k, k.startsWith('holdfast/') || pair[0][?k] == pair[1][?k]))) &&
        [[object, oldObject].map(node, dyn(node).spec.?taints.orValue([]).filter(taint,
          taint.key != 'holdfast/covered' || taint.effect != 'NoSchedule'))].all(pair, pair[0] == pair[1]) &&
        [[dyn(object).?spec.orValue({}), dyn(oldObject).?spec.orValue({})]].all(pair,
          pair.all(side, side.all(k, k in ['unschedulable', 'taints'] || pair[0][?k] == pair[1][?k])))
      message: an agent may change only the cordon, the taint holdfast/covered and the holdfast/ annotations
      reason: Forbidden
---
# Source: holdfast/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: holdfast-drain-leases
  labels:
    app.kubernetes.io/name: holdfast
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["coordination.k8s.io"]
        apiVersions: [v1]
        resources: [leases]
        operations: [CREATE, UPDATE, DELETE]
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: "holdfast"
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:holdfast:holdfast'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
  validations:
    - expression: variables.node != ''
      message: the token names no node
      reason: Forbidden
    - expression: request.name.matches('^holdfast-(turn|slot|wait)-[0-9]+$')
      message: an agent may write only the drain's Leases here
      reason: Forbidden
    - expression: object == null || object.spec.?holderIdentity.orValue('') == variables.node
      message: an agent may hold a Lease only in its own node's name
      reason: Forbidden
---
# Source: holdfast/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: holdfast-own-events
  labels:
    app.kubernetes.io/name: holdfast
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [events]
        operations: [CREATE]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:holdfast:holdfast'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
  validations:
    - expression: variables.node != ''
      message: the token names no node
      reason: Forbidden
    - expression: dyn(object).involvedObject.kind == 'Node' && dyn(object).involvedObject.name == variables.node
      message: an agent may post Events only about its own Node
      reason: Forbidden

---
# Source: holdfast/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: holdfast-own-lease
  labels:
    app.kubernetes.io/name: holdfast
spec:
  policyName: holdfast-own-lease
  validationActions: [Deny]
---
# Source: holdfast/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: holdfast-own-node
  labels:
    app.kubernetes.io/name: holdfast
spec:
  policyName: holdfast-own-node
  validationActions: [Deny]
---
# Source: holdfast/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: holdfast-drain-leases
  labels:
    app.kubernetes.io/name: holdfast
spec:
  policyName: holdfast-drain-leases
  validationActions: [Deny]
---
# Source: holdfast/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: holdfast-own-events
  labels:
    app.kubernetes.io/name: holdfast
spec:
  policyName: holdfast-own-events
  validationActions: [Deny]
