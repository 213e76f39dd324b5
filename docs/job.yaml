apiVersion: v1
kind: Service # Headless, so that the pods find train-0.train.
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: train
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: evidence
spec:
  accessModes: [ReadWriteMany] # Add a storageClassName if the default class cannot be shared.
  resources:
    requests:
      storage: 1Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      subdomain: train
      containers:
        - name: main
          image: your-image
          # NCCL gives up after 600 s by default. Before that, every rank is still there to show its stack.
          command: [errorkit, run, --dir, /evidence, --notify, kubernetes, --hang-timeout, "420", --]
          args:
            - torchrun
            - --nnodes=4
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=train-0.train
            - --nproc-per-node=8
            - train.py
          env:
            - name: JOB_COMPLETION_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: ERRORKIT_RUN_ID # The same in every pod of this Job, and in no other.
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            - name: ERRORKIT_HOST # So that a report names the machine, and not the pod.
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            limits:
              nvidia.com/gpu: 8
              memory: 512Gi
          volumeMounts:
            - name: evidence
              mountPath: /evidence
            - name: shm
              mountPath: /dev/shm
      volumes:
        - name: evidence
          persistentVolumeClaim:
            claimName: evidence
        - name: shm # The default of 64 MiB is too small for NCCL and for DataLoader's workers.
          emptyDir:
            medium: Memory
