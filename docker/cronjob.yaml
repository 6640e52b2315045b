# The job on the threads of one pod. The claim holds nightly.toml, its input and its output.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: dclust-nightly
spec:
  schedule: "30 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  jobTemplate:
    spec:
      backoffLimit: 2
      # A pod stuck in a read would forbid every later night.
      activeDeadlineSeconds: 72000
      podFailurePolicy:
        rules:
          # Another attempt cannot mend a bad job or an unmet requirement.
          - action: FailJob
            onExitCodes: { operator: In, values: [2, 4] }
          - action: Ignore
            onPodConditions: [{ type: DisruptionTarget, status: "True" }]
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: dclust
              image: registry.example.com/dclust:0.1.0
              command: [dclust, run, /data/nightly.toml, --memory-limit, 7GiB]
              env:
                # Compiled kernels are kept between nights.
                - { name: XDG_CACHE_HOME, value: /data/.cache }
              resources:
                limits: { cpu: "4", memory: 8Gi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: data, mountPath: /data }
                - { name: tmp, mountPath: /tmp }
          volumes:
            - name: data
              persistentVolumeClaim: { claimName: dclust-data }
            - name: tmp
              emptyDir: {}
