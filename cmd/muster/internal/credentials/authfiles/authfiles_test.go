package authfiles

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/text/encoding/unicode"

	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

const hash = "$apr1$salt$Xxd1irWT9ycqoYxGFn4cb."

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fleetWith writes files into a new folder, and returns a fleet whose users_files match all that end in .users.
func fleetWith(t *testing.T, files map[string]string) *fleet.Fleet {
	t.Helper()
	f := &fleet.Fleet{UsersFiles: []string{"*.users"}, AuthFiles: routing.AuthFiles{Folder: t.TempDir()}}
	for name, text := range files {
		check(t, os.WriteFile(f.AuthFiles.Path(name), []byte(text), 0o600))
	}
	return f
}

func TestOnlyMatchingFilesWithUsersAreRead(t *testing.T) {
	const clean = "# Staff\n\nann:" + hash + "\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	check(t, err)
	var crowd strings.Builder
	for i := range routing.MaxUsers + 1 {
		fmt.Fprintf(&crowd, "u%d:%s\n", i, hash)
	}
	f := fleetWith(t, map[string]string{
		"clean.users": clean, "windows.users": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), "wide.users": utf16,
		"mac.users":   strings.ReplaceAll(clean, "\n", "\r"),
		"mixed.users": "bob:SECRET\n" + clean, "other.users": "users:\n  - ann:" + hash, "empty.users": "", "crowd.users": crowd.String(), "unlisted": clean,
	})
	reading := new(Memory).Read([]*fleet.Fleet{f}, time.Now())
	crowded := f.AuthFiles.Path("crowd.users")
	if file := reading.Fleets[0][crowded]; len(file.Users) > 0 || !strings.Contains(file.Fault, "limit of 1000 users") {
		t.Errorf("a file past the limit has %d users, and the fault %q", len(file.Users), file.Fault)
	}
	delete(reading.Fleets[0], crowded)
	var names []string
	for _, path := range slices.Sorted(maps.Keys(reading.Fleets[0])) {
		names = append(names, filepath.Base(path))
		if users := reading.Fleets[0][path].Users; !slices.Equal(users, []routing.User{{Name: "ann", Hash: hash}}) {
			t.Errorf("%s has the users %v", path, users)
		}
	}
	if want := []string{"clean.users", "mac.users", "mixed.users", "wide.users", "windows.users"}; !slices.Equal(names, want) {
		t.Errorf("the files are %v, want %v", names, want)
	}
	if said := fmt.Sprint(reading.Problems); len(reading.Problems) != 1 || !strings.Contains(said, "line 1 ") || strings.Contains(said, "SECRET") {
		t.Errorf("the problems are %s", said)
	}
}

func TestAFileCountsAsGoneOnlyAfterAMoment(t *testing.T) {
	f := fleetWith(t, map[string]string{"a.users": "ann:" + hash})
	path, now := f.AuthFiles.Path("a.users"), time.Now()
	var memory Memory
	usersAfter := func(wait time.Duration) int {
		now = now.Add(wait)
		return len(memory.Read([]*fleet.Fleet{f}, now).Fleets[0][path].Users)
	}
	counts := []int{usersAfter(0)}
	check(t, os.Remove(path))
	counts = append(counts, usersAfter(0), usersAfter(filewatch.AbsenceGrace))
	check(t, os.WriteFile(path, []byte("not yet"), 0o600))
	counts = append(counts, usersAfter(0))
	check(t, os.WriteFile(path, []byte("ann:"+hash), 0o600))
	counts = append(counts, usersAfter(0))
	check(t, os.WriteFile(path, nil, 0o600))
	if counts, want := append(counts, usersAfter(0)), []int{1, 1, 0, 0, 1, 0}; !slices.Equal(counts, want) {
		t.Errorf("the numbers of users were %v, want %v", counts, want)
	}
}

func TestAKeySetKeepsOnlyPublicKeysThatEnvoyTakes(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	private, err := jose.JSONWebKey{Key: key, KeyID: "good"}.MarshalJSON()
	check(t, err)
	mislabelled, err := jose.JSONWebKey{Key: key, KeyID: "odd", Algorithm: "RS256"}.MarshalJSON()
	check(t, err)
	const unusable = `{"kty": "oct", "k": "U0VDUkVU"}, {"kty": "RSA", "n": "AQAB", "e": "AQAB"}, {"kty": "new"}, null`
	file, skipped := parseKeySet(fmt.Sprintf(`{"keys": [%s, %s, %s]}`, private, mislabelled, unusable))
	if strings.Count(file.KeySet, `"kty"`) != 1 || !strings.Contains(file.KeySet, `"good"`) || strings.Contains(file.KeySet, `"d"`) || skipped == nil {
		t.Errorf("the set is %s, and skipped is %v", file.KeySet, skipped)
	}
	for _, text := range []string{"", "[]", `{"keys": []}`, `{"keys": [` + unusable + `]}`} {
		if file, err := parseKeySet(text); file.KeySet != "" || err == nil {
			t.Errorf("%q gives %s, and error %v", text, file.KeySet, err)
		}
	}
}
