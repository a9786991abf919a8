package doctor

import (
	"errors"
	"strings"
	"testing"
	"time"

	"podherd/agent"
	"podherd/internal/apitypes"
)

func TestTheLinkToACluster(t *testing.T) {
	const server = "https://192.0.2.10:6443"
	for _, c := range []struct {
		m    machine
		want string
	}{
		{machine{}, ""},
		{machine{linkErr: errors.New("no kubeconfig")}, "FAIL"},
		{machine{link: agent.Link{Server: server, Expires: time.Now().Add(time.Hour), NoEffect: []string{"staticPodPath"}}}, "ok ok warn"},
		{machine{link: agent.Link{Server: server, Expires: time.Now().Add(-time.Hour), Problems: []apitypes.LinkProblem{{}, {Broken: true}}}}, "warn FAIL"},
	} {
		var levels []string
		for _, f := range checkLink(c.m) {
			levels = append(levels, string(f.Level))
		}
		if got := strings.Join(levels, " "); got != c.want {
			t.Errorf("%+v, %v: got %q, want %q", c.m.link, c.m.linkErr, got, c.want)
		}
	}
}
