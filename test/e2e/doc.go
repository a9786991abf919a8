// Package e2e tests podherd on a real containerd. Each test is a story: a few
// actions, and what a user then sees. They need root,
// so they are behind the build tag "root": run them with `make test-containerd`.
//
// Read test/internal/build for the builders and scripts that stories use, then start_test.go.
// Stories assert on order and on lower bounds of time, so that they hold on a busy machine.
package e2e
