# The pod that `make run` starts. Any busybox image will do in place of the local one.
#
# It starts from top to bottom: each sidecar is up before the next container starts.
# It stops the other way round: web, then clock, then access-log.
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  terminationGracePeriodSeconds: 10
  volumes:
    - name: site
      emptyDir: {}

  initContainers:
    # An init container runs to its end. Change the greeting, save, and curl again.
    - name: write-page
      image: localhost/busybox:demo
      env:
        - name: GREETING
          value: Hello from podherd
      command: [sh, -c, 'mkdir -p /site/www; echo "$GREETING" >/site/www/index.html; touch /site/access.log']
      volumeMounts: [{name: site, mountPath: /site}]

    # restartPolicy: Always makes an init container a sidecar. This one prints the app's requests.
    - name: access-log
      image: localhost/busybox:demo
      restartPolicy: Always
      command: [sh, -c, 'trap "exit 0" TERM; tail -f /site/access.log & wait']
      volumeMounts: [{name: site, mountPath: /site}]

    # This one keeps the page /time fresh. The app waits until its startup probe has passed.
    - name: clock
      image: localhost/busybox:demo
      restartPolicy: Always
      command: [sh, -c, 'trap "exit 0" TERM; while :; do date >/site/www/time; sleep 1 & wait; done']
      startupProbe:
        exec:
          command: [test, -e, /site/www/time]
        periodSeconds: 1
        failureThreshold: 10
      volumeMounts: [{name: site, mountPath: /site}]

  containers:
    - name: web
      image: localhost/busybox:demo
      command: [sh, -c, 'trap "exit 0" TERM; httpd -f -v -p 8080 -h /site/www 2>>/site/access.log & wait']
      ports:
        - {name: http, containerPort: 8080}
      readinessProbe:
        httpGet: {path: /, port: http}
        initialDelaySeconds: 1
        periodSeconds: 2
      livenessProbe:
        httpGet: {path: /time, port: http}
        periodSeconds: 5
      lifecycle:
        preStop:
          sleep: {seconds: 1} # lets requests under way finish
      volumeMounts: [{name: site, mountPath: /site}]
