package fleet

// MarathonLBOptions are marathon-lb's settings. The yaml tags are the keys of the configuration file.
type MarathonLBOptions struct {
	// Groups defaults to the fleet's name and "external". The group "*" takes every app.
	Groups []string `yaml:"groups"`
}
