package agent

import (
	"slices"
	"testing"
)

func TestAJoinedNodeSkipsIngressesWithAWarning(t *testing.T) {
	files := []ManifestFile{{Path: "web.yaml", Objects: []string{"ingress/default/web", "pod/default/web", "ingressclass/traefik"}}}
	if got := new(cluster).withoutIngresses(files)[0]; !slices.Equal(got.Objects, []string{"pod/default/web"}) || len(got.Warnings) != 2 || len(got.Refused) > 0 {
		t.Errorf("on a Node: %+v", got)
	}
	if got := (*cluster)(nil).withoutIngresses(files)[0]; len(got.Objects) != 3 || len(got.Warnings) > 0 {
		t.Errorf("on its own: %+v", got)
	}
}
