package podapi

import (
	"errors"
	"os"
	"testing"
	"testing/synctest"
)

// testdata/format1 has throwaway keys, and a pod's token from the start of virtual time.
// Every later release must open it, so never edit it: add a sample for a new format.
func TestSampleTokenIsStillGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, nil)
		if err := os.CopyFS(s.cfg.KeyDir, os.DirFS("testdata/format1/tls")); err != nil {
			t.Fatal(err)
		}
		token, tokenErr := os.ReadFile("testdata/format1/token")
		authority, authorityErr := os.ReadFile("testdata/format1/ca.crt")
		if err := errors.Join(tokenErr, authorityErr); err != nil {
			t.Fatal(err)
		}
		addPod(s, "web-uid")
		if uid, _, err := s.authenticate(string(token)); err != nil || uid != "web-uid" {
			t.Errorf("the token is that of %q: %v", uid, err)
		}
		if got := s.RootCA().Data["ca.crt"]; got != string(authority) {
			t.Errorf("pods must now trust another authority:\n%s", got)
		}
	})
}
