package admin

const targetsPath = "/api/v1/metrics-targets"

// MetricsTarget is where one proxy can be scraped, in the form of Prometheus's HTTP service discovery.
type MetricsTarget struct {
	Targets []string     `json:"targets"`
	Labels  TargetLabels `json:"labels"`
}

// TargetLabels say which proxy a [MetricsTarget] is.
type TargetLabels struct {
	Kind    string `json:"muster_kind"`
	Proxy   string `json:"muster_proxy"`
	Node    string `json:"muster_node,omitempty"`
	Service string `json:"muster_service,omitempty"`
	Gateway string `json:"muster_gateway,omitempty"`
}
