// Package launcher writes what starts a proxy: a docker command, a systemd unit or Nomad tasks.
package launcher

import (
	"regexp"
	"strings"
)

var plainWord = regexp.MustCompile(`^[\w@+=:,./-]+$`)

// ShellWords quotes the words of a command for a POSIX shell.
func ShellWords(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
