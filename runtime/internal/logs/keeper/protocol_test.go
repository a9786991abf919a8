package keeper

import (
	"net"
	"path/filepath"
	"strings"
	"testing"
)

func FuzzNotifications(f *testing.F) {
	f.Add("id.123\n.\n" + VersionLine + "\r\n\n..\n../other\nid.123/\n./id.123\n/\n\x00")
	f.Fuzz(func(t *testing.T, sent string) {
		ours, theirs := net.Pipe()
		go func() {
			_, _ = theirs.Write([]byte(sent)) // fails if a line is too long
			_ = theirs.Close()
		}()
		Exchange(t.Context(), ours, NewNameSet(), func(line string) bool {
			if !strings.Contains(sent, line) || strings.Contains(line, "\n") {
				t.Errorf("%q was not sent as a line", line)
			}
			isFolder := line != "" && filepath.Dir(filepath.Join("/dir", line)) == "/dir" && !strings.Contains(line, "/")
			if got := isNotification(line); got != (isFolder || line == allFolders) {
				t.Errorf("isNotification(%q) is %t", line, got)
			}
			return true
		})
	})
}
