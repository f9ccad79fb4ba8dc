# A worker for each GPU. The secret `workers` holds a file of `kvyard node add` for each pod.
apiVersion: v1
kind: Service
metadata:
  name: worker
spec:
  clusterIP: None
  selector: {app: worker}
  ports:
    - {name: blocks, port: 7070}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: worker
spec:
  serviceName: worker
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      terminationGracePeriodSeconds: 420 # longer than the drain and a model's --stop command
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        # On Jetsons, the numbers of the nodes' groups `video` and `render`, which own the GPU:
        # supplementalGroups: [44, 104]
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: kvyard:0.2.0
          args: [kvyard, worker, --join, /secrets/worker.join]
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: KVYARD_DATA_LISTEN, value: "0.0.0.0:7070"}
            # These two must fit the memory limit, and the next two the volume.
            - {name: KVYARD_RAM_BUDGET, value: 8GiB}
            - {name: KVYARD_MODEL_MEMORY, value: 20GiB}
            - {name: KVYARD_DISK_BUDGET, value: 50GiB}
            - {name: KVYARD_CHECKPOINT_BUDGET, value: 140GiB}
          ports:
            - {name: blocks, containerPort: 7070}
          startupProbe:
            tcpSocket: {port: 7070}
            periodSeconds: 5
            failureThreshold: 120 # it first reads its disk tier's index
          livenessProbe:
            tcpSocket: {port: 7070}
            timeoutSeconds: 10
          readinessProbe:
            exec: {command: [test, -e, /var/lib/kvyard/ready]}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "4", memory: 32Gi, nvidia.com/gpu: 1}
            limits: {memory: 32Gi, nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/kvyard}
            - {name: tmp, mountPath: /tmp}
            # Each pod sees only its own credentials.
            - name: joins
              mountPath: /secrets/worker.join
              subPathExpr: $(POD).join
              readOnly: true
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: joins, secret: {secretName: workers}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 200Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: worker}
