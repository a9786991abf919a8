package lifecycle_test

import (
	"testing"

	. "podherd/lifecycle"
)

func TestAddressesFollowTheNodeWithoutARestart(t *testing.T) {
	const next = "192.0.2.77"
	for spec, podIP := range map[string]string{oneApp: "10.0.0.1", "hostNetwork: true\n" + oneApp: next} {
		runStory(t, spec, func(s *story) {
			s.at(10*sec, HostIPChanged{HostIP: next})
			s.wantStatus(20*sec, "Running", "web running started ready")
			status := s.pod.Status()
			s.equal("hostIP and podIP", []string{status.HostIP, status.PodIP}, []string{next, podIP})
		})
	}
}

func TestAHostNetworkPodKeepsItsAddressWhileTheNodeHasIt(t *testing.T) {
	const old, next = "10.0.0.1", "192.0.2.77"
	runStory(t, "hostNetwork: true\n"+oneApp, func(s *story) {
		s.at(10*sec, HostIPChanged{HostIP: next, Addresses: []string{old, next}})
		s.equal("hostIP and podIP", []string{s.pod.Status().HostIP, s.pod.Status().PodIP}, []string{next, old})
		s.at(20*sec, HostIPChanged{HostIP: next, Addresses: []string{next}})
		s.equal("podIP", []string{s.pod.Status().PodIP}, []string{next})
	})
}

func TestAPodThatHasEndedKeepsItsAddresses(t *testing.T) {
	runStory(t, "restartPolicy: Never\nhostNetwork: true\n"+oneApp, func(s *story) {
		s.runs["web"] = []fakeProcess{exits(sec, 0)}
		s.at(10*sec, HostIPChanged{HostIP: "192.0.2.77"})
		s.equal("podIP", []string{s.pod.Status().PodIP}, []string{"10.0.0.1"})
	})
}
