package apitypes

// The reasons of a pod's events about the API.
const (
	// ReasonAPIForbidden tells of a request that the pod's roles do not allow.
	ReasonAPIForbidden = "APIForbidden"
	// ReasonNoToken tells of a pod that began before it was due a token.
	ReasonNoToken = "NoToken"
)

// APIServiceLabel marks the Service that the agent makes for its own API.
const APIServiceLabel = "podherd/api"
