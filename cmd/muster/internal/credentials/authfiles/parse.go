package authfiles

import (
	"regexp"
	"strings"

	"github.com/muster/muster/internal/jwks"
	"github.com/muster/muster/internal/model/routing"
)

var lineEndings = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// startOfUsers matches a text whose first line, after any comments, is a name, a colon and then no space. It tells a file
// of users from YAML, TOML, JSON and variables, which may have a user's line further down.
var startOfUsers = regexp.MustCompile(`^(?:\s*#.*\n)*\s*[^\s#:="'{\[-][^\n:="]*:\S`)

func parseUsers(text string) (routing.AuthFile, error) {
	users, err := routing.ParseUsers(text)
	return routing.AuthFile{Users: users}, err
}

func parseKeySet(text string) (routing.AuthFile, error) {
	keys, err := jwks.PublicKeys(text)
	return routing.AuthFile{KeySet: keys}, err
}
