package join

import (
	"crypto/x509"
	"fmt"
	"testing"
	"time"
)

func TestAClockInThePastExplainsACertificateError(t *testing.T) {
	now := time.Now()
	notValid, away := explain("server", x509.CertificateInvalidError{Reason: x509.Expired}), &problem{Reason: "APIServerUnreachable", Broken: true}
	for _, c := range []struct {
		given  *problem
		latest time.Time
		want   string
	}{
		{notValid, now.Add(time.Hour), "ClockBehind true;"},
		{notValid, now.Add(-time.Hour), "ClockOff true;"},
		{away, now.Add(time.Hour), "ClockBehind false;APIServerUnreachable true;"},
	} {
		got := ""
		for _, p := range WithClockBehind([]problem{*c.given}, c.latest, now) {
			got += fmt.Sprint(p.Reason, " ", p.Broken, ";")
		}
		if got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}
