package timeline_test

import (
	"encoding/xml"
	"regexp"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent"
	"podherd/cmd/podherd/internal/timeline"
	"podherd/lifecycle"
)

var began = time.Date(2026, 1, 2, 15, 4, 5, 0, time.UTC)

func draw(t *testing.T, moments ...lifecycle.Moment) (text, picture string) {
	t.Helper()
	pod := &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Name: "web"}, {Name: "db"}}}}
	line := timeline.New("pod/shop", []agent.PodHistory{{Pod: pod, Gone: true, Moments: moments}}, began)
	var a, b strings.Builder
	if err := line.Text(&a); err != nil {
		t.Fatal(err)
	}
	if err := line.SVG(&b); err != nil {
		t.Fatal(err)
	}
	if err := xml.Unmarshal([]byte(b.String()), new(struct{})); err != nil {
		t.Fatal(err, b.String())
	}
	return a.String(), b.String()
}

func TestOutputOfAContainerStaysText(t *testing.T) {
	const hostile = "</text><script>&\x1b[2J\x00\xff\uffff\nforged"
	text, picture := draw(t,
		lifecycle.Moment{At: began, Kind: lifecycle.MomentProbeFailed, Container: "web", Detail: hostile},
		lifecycle.Moment{At: began, Kind: lifecycle.MomentSignal, Container: "web", Process: hostile, Handling: lifecycle.Unheard},
	)
	if strings.Contains(picture, "<script") || strings.ContainsAny(text+picture, "\x1b\x00") || strings.Contains(text, "\nforged") || !strings.Contains(text, `\x1b[2J`) {
		t.Error(text, picture)
	}
}

func TestStepsAMillisecondApartShowInOrderAfterDays(t *testing.T) {
	stop := began.Add(72 * time.Hour)
	step := func(ms int, container string, kind lifecycle.MomentKind) lifecycle.Moment {
		return lifecycle.Moment{At: stop.Add(time.Duration(ms) * time.Millisecond), Container: container, Kind: kind}
	}
	text, _ := draw(t,
		lifecycle.Moment{At: began, Container: "web", Kind: lifecycle.MomentStarted},
		lifecycle.Moment{At: began, Container: "db", Kind: lifecycle.MomentStarted},
		step(0, "", lifecycle.MomentStop), step(1, "web", lifecycle.MomentSignal), step(9000, "web", lifecycle.MomentExited),
		step(9001, "db", lifecycle.MomentSignal), step(9002, "db", lifecycle.MomentExited),
	)
	web, db := regexp.MustCompile(`(?m)^  web .*>=+T~{30,}o$`).FindString(text), regexp.MustCompile(`(?m)^  db .*T`).FindString(text)
	if web == "" || len(db) != len(web)+1 || !strings.Contains(text, "\n2026-01-05\n") || !strings.Contains(text, "stop+9.001s") || !strings.Contains(text, "/ time left out") {
		t.Error(text)
	}
}

func TestNothingRecorded(t *testing.T) {
	if text, _ := draw(t); !strings.Contains(text, "nothing has been recorded") {
		t.Error(text)
	}
}
