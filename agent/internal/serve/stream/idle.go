package stream

import (
	"fmt"
	"io"
	"time"
)

// endWhenIdle ends the session once the client has sent nothing, not even a ping, and there has been no output for as long as limit.
func (s *session) endWhenIdle(limit time.Duration) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-s.activity:
			timer.Reset(limit)
		case <-timer.C:
			s.end(fmt.Errorf("the session was idle for %v", limit))
		}
	}
}

func (s *session) noteTraffic(bytes int) {
	if bytes > 0 {
		select {
		case s.activity <- struct{}{}:
		default:
		}
	}
}

// output is a stream to the client. On the connection, its data could not be told from heartbeats.
type output struct {
	io.Writer
	session *session
}

func (o output) Write(data []byte) (int, error) {
	o.session.noteTraffic(len(data))
	return o.Writer.Write(data)
}
