package fleet

// MarathonLBOptions are marathon-lb's settings. The yaml tags are the keys of the configuration file.
type MarathonLBOptions struct {
	// Groups defaults to the fleet's name and "external". The group "*" takes every app.
	Groups []string `yaml:"groups" null:"refused"`
	// StrictMode serves only the ports that a label enables.
	StrictMode bool `yaml:"strict_mode"`
	// AppIDPort, if it is not 0, picks an app by the header X-Marathon-App-Id.
	AppIDPort uint16 `yaml:"app_id_port"`
}
