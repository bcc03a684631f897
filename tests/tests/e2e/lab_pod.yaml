apiVersion: v1
kind: ConfigMap
metadata: { name: probe }
data:
  greeting: hello
  probe.sh: |
    account=/var/run/secrets/kubernetes.io/serviceaccount
    {
      echo "uid $(busybox id -u)"
      echo "config $(busybox cat /config/greeting)"
      echo "kubelet $(busybox wget -qO- http://127.0.0.1:10248/healthz)"
      busybox grep -q '^ey' $account/token && echo token
      busybox grep -q CERTIFICATE $account/ca.crt && echo ca.crt
      busybox printf "GET / HTTP/1.0\r\n\r\n" | busybox nc $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT | busybox grep -q HTTP && echo service
    } >/host/partial
    busybox mv /host/partial /host/report
    echo done
    exec busybox sleep 600
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: probe }
spec:
  selector:
    matchLabels: { app: probe }
  template:
    metadata:
      labels: { app: probe }
    spec:
      hostNetwork: true
      securityContext: { runAsNonRoot: true, runAsUser: 65532, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: probe
          image: $IMAGE
          command: [busybox, sh, /config/probe.sh]
          resources:
            limits: { memory: 32Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /config }
            - { name: host, mountPath: /host }
      volumes:
        - { name: config, configMap: { name: probe } }
        - { name: host, hostPath: { path: $HOST_PATH } }
