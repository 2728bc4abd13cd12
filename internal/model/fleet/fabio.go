package fleet

// FabioOptions are Fabio's settings. The yaml tags are the keys of the configuration file.
type FabioOptions struct {
	// Prefix replaces "urlprefix-".
	Prefix string `yaml:"prefix"`
}
