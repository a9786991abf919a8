package services

import (
	"net/netip"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTheAPITakesNothingFromAUsersService(t *testing.T) {
	at, first := netip.MustParseAddrPort("10.96.0.10:40000"), "10.96.0.1"
	for _, c := range []struct {
		name, clusterIP string
		selector        map[string]string
		wantName        string
		wantFirst       bool
		wantServices    int
	}{
		{"web", "", map[string]string{"a": "b"}, APIName, true, 2},
		{"web", first, map[string]string{"a": "b"}, APIName, false, 2},
		{APIName, "", map[string]string{"a": "b"}, spareAPIName, true, 2},
		{APIName, first, nil, APIName, true, 1},
	} {
		users := &v1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: c.name},
			Spec:       v1.ServiceSpec{ClusterIP: c.clusterIP, Selector: c.selector, Ports: []v1.ServicePort{{Port: 443}}},
		}
		all := allocate(at, []*v1.Service{users}, nil, netip.MustParsePrefix("10.96.0.0/16"), nil, time.Now())
		own := all[len(all)-1]
		if len(all) != c.wantServices || own.Name != c.wantName || (own.Spec.ClusterIP == first) != c.wantFirst || own.routes(nil)[0].Endpoints[0] != at {
			t.Errorf("%+v: got %d Services, and the API's is %s at %s", c, len(all), own.Name, own.Spec.ClusterIP)
		}
	}
}
