package cluster

import (
	"encoding/json"
	"strings"
)

// A request is logged as it arrives, so that a watch counts at once, and counts once.
const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules:
- {level: Metadata, userGroups: [system:nodes]}
`

// A Request is one that a node made of the API server.
type Request struct {
	Verb      string // such as get, list, watch or patch
	URI       string `json:"requestURI"`
	UserAgent string
	User      struct{ Username string }
	Object    struct{ Resource, Subresource, Namespace, Name string } `json:"objectRef"`
}

func (r Request) String() string { return r.Verb + " " + r.URI }

// RecordRequests returns a function that lists the requests made with this node's credential from now on.
func (c *Cluster) RecordRequests() func() []Request {
	c.Helper()
	before := len(c.requests())
	return func() []Request { return c.requests()[before:] }
}

func (c *Cluster) requests() (all []Request) {
	c.Helper()
	for line := range strings.Lines(c.ReadFile(Dir + "/audit.log")) {
		if !strings.HasSuffix(line, "\n") {
			break // still being written
		}
		var request Request
		c.Must(json.Unmarshal([]byte(line), &request))
		if request.User.Username == "system:node:"+c.Host {
			all = append(all, request)
		}
	}
	return all
}
