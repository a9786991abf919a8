package files

import (
	"testing"
	"time"
)

func TestANamespaceOutlastsASaveAndABrokenEdit(t *testing.T) {
	const shop = "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}"
	f, now := newFolderState(), time.Now()
	for i, step := range []struct {
		text string // "" for no file
		want int
	}{{shop, 1}, {"", 1}, {shop + "]", 1}, {shop, 1}, {"", 1}, {"", 1}, {"", 0}} {
		scan := map[string]scanResult{}
		if step.text != "" {
			scan["shop.yaml"] = parseIfChanged("", "shop.yaml", []byte(step.text), scanResult{})
		}
		now = now.Add(removalDelay / 2)
		f.update(scan, now, now)
		_, pending := f.deadline()
		if got := len(f.snapshot(now).Namespaces); got != step.want || pending != (step.text == "" && got > 0) {
			t.Errorf("step %d: %d Namespaces, and a removal is pending: %t", i, got, pending)
		}
	}
}
