package procs

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"
)

func TestHandling(t *testing.T) {
	const term, other = "0000000000004000", "0000000000010002"
	waiting := fmt.Sprint(unix.SYS_RT_SIGTIMEDWAIT, " 0x1")
	for _, tc := range []struct{ ids, blocked, ignored, caught, syscall, want string }{
		{"80\t1", other, other, other, "running", "unheard"},
		{"80\t1", other, other, term, "running", "handled"},
		{"80\t1", term, other, other, "running", "handled"},
		{"80\t1", other, other, other, waiting, "handled"},
		{"80\t1", other, other, other, "421 0x1", "handled"},
		{"80\t1", other, term, other, "running", "ignored"},
		{"80\t7", other, other, other, "running", "default"},
		{"80\t1", other, other, other, "", ""},
		{"", other, other, other, "running", ""},
	} {
		status := fmt.Sprintf("Name:\tsh\nNSpid:\t%s\nSigBlk:\t%s\nSigIgn:\t%s\nSigCgt:\t%s\n", tc.ids, tc.blocked, tc.ignored, tc.caught)
		if name, got := handlingOf(status, tc.syscall, unix.SIGTERM); name != "sh" || got != tc.want {
			t.Errorf("%+v: got %q of %q", tc, got, name)
		}
	}
}
