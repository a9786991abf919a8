// Package e2e tells stories about podherd on a real containerd. They need root,
// so they are behind the build tag "root": run them with `make test-containerd`.
//
// Read build_test.go for the words that stories use, then start_test.go.
// Stories assert on order and on lower bounds of time, so that they hold on a busy machine.
package e2e
