# Three nodes. Set the image and SPANFEED_PD, and make the token first:
#   kubectl create secret generic spanfeed --from-literal=token="$(openssl rand -hex 32)"
# The secrets that feeds name, and their lists of hosts, go into a second Secret, `spanfeed-feeds`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spanfeed
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: spanfeed}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spanfeed}
    spec:
      # Handing over its spans takes up to 20 s, and giving up its lease 10 s more.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: spanfeed}
      containers:
        - name: spanfeed
          image: spanfeed:0.1.0
          args: [server]
          env:
            - {name: SPANFEED_PD, value: "http://pd:2379"}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: SPANFEED_ADDR, value: "0.0.0.0:8600"}
            - {name: SPANFEED_ADVERTISE_ADDR, value: "$(POD_IP):8600"}
            - {name: SPANFEED_TOKEN_FILE, value: /etc/spanfeed/token}
            - {name: SPANFEED_SECRETS_DIR, value: /run/secrets/spanfeed}
            - {name: SPANFEED_DATA_DIR, value: /var/lib/spanfeed}
            - {name: SPANFEED_LOG_FORMAT, value: json}
            # Both stay below the limits that would end the pod.
            - {name: SPANFEED_MEMORY, value: 512MiB}
            - {name: SPANFEED_DISK, value: 8GiB}
          ports:
            - {name: http, containerPort: 8600}
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi, ephemeral-storage: 11Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/spanfeed}
            - {name: tmp, mountPath: /tmp}
            - {name: token, mountPath: /etc/spanfeed, readOnly: true}
            - {name: feeds, mountPath: /run/secrets/spanfeed, readOnly: true}
      volumes:
        # It holds only spill files. Checkpoints are in PD's etcd.
        - name: data
          emptyDir: {sizeLimit: 10Gi}
        # For Kerberos's tickets, and for commands such as `verify` under `kubectl exec`.
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
        - name: token
          secret: {secretName: spanfeed, defaultMode: 288} # 0440
        - name: feeds
          secret: {secretName: spanfeed-feeds, optional: true, defaultMode: 288}
---
apiVersion: v1
kind: Service
metadata:
  name: spanfeed
spec:
  selector: {app.kubernetes.io/name: spanfeed}
  ports:
    - {name: http, port: 8600, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: spanfeed
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: spanfeed}
---
# Only the nodes themselves, and pods of this namespace that are labelled as clients, reach the port.
# Add the namespace of a Prometheus that runs elsewhere. Sinks differ, so traffic from the nodes is not limited.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: spanfeed
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: spanfeed}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: spanfeed}
        - podSelector:
            matchLabels: {spanfeed-client: "true"}
      ports:
        - {port: http}
