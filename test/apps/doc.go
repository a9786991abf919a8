// Package apps runs the field's real tools against podherd: Traefik, Prometheus, k9s, Helm, kustomize and OpenSSH.
// The tests are stories as in test/e2e, behind the build tags "root" and "apps": run them with `make test-apps`.
//
// The guides' files in deploy/examples are run here, as they are.
package apps
