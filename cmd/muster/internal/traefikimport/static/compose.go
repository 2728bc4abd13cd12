package static

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
)

var (
	traefikImage = regexp.MustCompile(`(?:^|/)traefik(?:$|[:@][^/]*$)`)
	// ownFile matches a volume that is, or may hold, a file that Traefik looks for before it reads any flag.
	ownFile = regexp.MustCompile(`:(?:(?:/etc/traefik)?/traefik\.(?:toml|ya?ml)|/etc/traefik/?)(?::[a-zA-Z,]+)?$`)
)

// parseCompose reads the flags or the variables of Traefik's service in a whole Compose file.
func parseCompose(name string, services tree) (parsed, error) {
	found := lists.Filter(slices.Sorted(maps.Keys(services)), func(key string) bool {
		service, _ := services[key].(tree)
		image, _ := service["image"].(string)
		return traefikImage.MatchString(image)
	})
	if len(found) == 0 && services["traefik"] != nil {
		found = []string{"traefik"}
	}
	if len(found) != 1 {
		return parsed{}, fmt.Errorf("%s: %d services of this Compose file run Traefik's image: put the command or the environment of one in a file of its own",
			name, len(found))
	}
	service, _ := services[found[0]].(tree)
	volumes, _ := service["volumes"].([]any)
	for _, volume := range volumes {
		if long, isLong := volume.(tree); isLong {
			volume = fmt.Sprint(long["source"], ":", long["target"])
		}
		if ownFile.MatchString(fmt.Sprint(volume)) {
			return parsed{}, fmt.Errorf("%s: Traefik's service mounts %.200q, and a traefik.yml or traefik.toml there overrules all flags: "+
				"import that file or, if there is none, put the command in a file of its own", name, volume)
		}
	}
	// A variable with no value is passed on from the shell, and would be taken for the value of the last flag.
	variables := lists.Filter(wordsOf(service["environment"]), func(word string) bool { return strings.Contains(word, "=") })
	given, err := parseWords(name, append(wordsOf(service["command"]), variables...))
	if err == nil && len(given.settings) == 0 {
		err = fmt.Errorf("%s: Traefik's service has no flags or variables here: import its traefik.yml, or its env_file", name)
	}
	return given, err
}
