package main

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/cli"
)

func TestBadAgentFlags(t *testing.T) {
	for flags, want := range map[string]string{
		"--pod-subnet fd00::/64":                      "must be an IPv4 subnet",
		"--pod-subnet 10.0.0.0/31":                    "from /8 to /30",
		"--pod-subnet 10.1.2.3/16":                    "did you mean 10.1.0.0/16",
		"--log-level loud":                            "debug, info, warn or error",
		"--log-format xml":                            "text or json",
		"--state-dir=":                                "--state-dir must not be empty",
		"--cni-bin-dir=":                              "at least one folder",
		"--max-restart-backoff 6m":                    "from 1s to 5m",
		"--bridge much-too-long-a-name":               "up to 15",
		"--containerd-namespace a--b":                 "joined by single",
		"--node-name Big":                             "lower-case DNS name",
		"--run-dir /" + strings.Repeat("x", 100):      "longer than the 107 bytes",
		"--private-containerd --containerd some.sock": "exclude each other",
		"--pods-per-shim 0":                           "at least 1",
		"--unshared-pods -1":                          "at least 0",
		"--pod-mtu 100":                               "from 576 to 65535",
		"--forwarding some":                           "auto, published or all",
		"--cni-conf-dir conf --bridge br0":            "which --cni-conf-dir replaces",
	} {
		t.Setenv(cli.SocketEnv, "")
		for _, name := range []string{"agent", "doctor"} {
			root := newRootCommand()
			cmd, _, err := root.Find([]string{name})
			if err != nil {
				t.Fatal(err)
			}
			cmd.RunE = func(*cobra.Command, []string) error { return nil } // PreRunE has the checks
			root.SetOut(io.Discard)
			root.SetArgs(append([]string{name}, strings.Fields(flags)...))
			if err := root.Execute(); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s %s: got %v, want an error with %q", name, flags, err, want)
			}
		}
	}
}
