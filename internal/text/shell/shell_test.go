package shell

import (
	"os/exec"
	"strings"
	"testing"
)

func TestWordsSurviveAShell(t *testing.T) {
	words := []string{"", "a b", "it's", `"$HOME"`, "`id`", "a\nb", `\`, "*", "~", "#", "é"}
	got, err := exec.CommandContext(t.Context(), "sh", "-c", `printf '%s\0' `+Words(words...)).Output()
	if want := strings.Join(words, "\x00") + "\x00"; err != nil || string(got) != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}
