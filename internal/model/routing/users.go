package routing

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// User is one line of an htpasswd or an htdigest file.
type User struct {
	Name string
	// Hash is the rest of the line. For digest auth it is REALM:DIGEST.
	Hash string
}

// HasSHA1 reports whether the user's hash is of the one kind that Envoy checks itself.
func (u User) HasSHA1() bool { return strings.HasPrefix(u.Hash, "{SHA}") }

// MaxUsers limits a list of users, as each route that uses it has a copy.
const MaxUsers = 1000

var errTooManyUsers = fmt.Errorf("it has more than the limit of %d users", MaxUsers)

// The limits on the work of checking one password, which is about a second at either.
const (
	maxBcryptCost  = 14
	maxCryptRounds = 1_000_000
)

// The forms of hashes. The first group, if there is one, sets the work.
var (
	cheapHash  = regexp.MustCompile(`^(?:\{SHA\}[A-Za-z0-9+/]{27}=|\$(?:apr1|1)\$[!-#%-9;-~]{0,32}\$[./A-Za-z0-9]{22})$`)
	bcryptHash = regexp.MustCompile(`^\$2[abxy]\$(0[4-9]|[1-3]\d)\$[./A-Za-z0-9]{53}$`)
	cryptHash  = regexp.MustCompile(`^\$[56]\$(?:rounds=([1-9]\d{3,8})\$)?[./+A-Za-z0-9]{1,16}\$(?:[./A-Za-z0-9]{43}){1,2}$`)
	digestHash = regexp.MustCompile(`^[^:]*:[0-9a-f]{32}$`)
)

// ParseUser reads NAME:HASH, as htpasswd writes it. No error quotes the hash.
func ParseUser(line string) (User, error) { return parseUser(line, false) }

// ParseDigestUser reads NAME:REALM:DIGEST, as htdigest writes it. No error quotes the digest.
func ParseDigestUser(line string) (User, error) { return parseUser(line, true) }

func parseUser(line string, forDigest bool) (User, error) {
	name, hash, found := strings.Cut(strings.TrimSpace(line), ":")
	if !found {
		return User{}, errors.New("want USER:HASH")
	}
	user := User{name, hash}
	return user, user.validate(forDigest)
}

// ParseUsers returns the users of an htpasswd or htdigest file. The error says why there is none, or else which line is
// the first that was skipped. It quotes nothing.
func ParseUsers(text string) (users []User, err error) {
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		user, invalid := parseUser(line, strings.Count(line, ":") > 1)
		if invalid == nil {
			users = append(users, user)
		} else if err == nil {
			err = fmt.Errorf("line %d is not USER:HASH with a bcrypt hash of cost %d or less, or an MD5, SHA-1 or SHA-2 hash", i+1, maxBcryptCost)
		}
	}
	switch {
	case len(users) > MaxUsers:
		return nil, errTooManyUsers
	case len(users) == 0:
		return nil, cmp.Or(err, errors.New("it has no users"))
	}
	return users, err
}

// UnmarshalText reads a line as [ParseUser] does.
func (u *User) UnmarshalText(text []byte) (err error) {
	*u, err = ParseUser(string(text))
	return err
}

func (u User) validate(forDigest bool) error {
	isTrimmed := u.Name != "" && u.Name == strings.TrimSpace(u.Name)
	if !isTrimmed || u.Name[0] == '#' || len(u.Name) > maxListLength || strings.ContainsAny(u.Name, ":\t") || ValidateText("it", u.Name) != nil {
		return fmt.Errorf("%.80q is not a user's name", u.Name)
	}
	work := func(match []string) int {
		number, _ := strconv.Atoi(match[1]) // It is empty or a few digits.
		return number
	}
	switch bcrypt, crypt := bcryptHash.FindStringSubmatch(u.Hash), cryptHash.FindStringSubmatch(u.Hash); {
	case forDigest:
		isDigest := digestHash.MatchString(u.Hash) && ValidateText("it", u.Hash) == nil
		return Ensure(isDigest, "user %q is not followed by REALM:DIGEST, as htdigest writes it", u.Name)
	case bcrypt != nil:
		return Ensure(work(bcrypt) <= maxBcryptCost, "the bcrypt cost of user %q is above the limit of %d", u.Name, maxBcryptCost)
	case crypt != nil:
		return Ensure(work(crypt) <= maxCryptRounds, "the hash of user %q has more than the limit of %d rounds", u.Name, maxCryptRounds)
	case strings.HasPrefix(u.Hash, "$$"):
		return fmt.Errorf("the hash of user %q has each $ doubled, which only a Compose file undoes", u.Name)
	}
	return Ensure(cheapHash.MatchString(u.Hash),
		"the password of user %q is not a whole bcrypt, MD5, SHA-1 or SHA-2 hash: make one with htpasswd -nB", u.Name)
}

// AuthFiles are the files of users and of keys that the server has read for a fleet. A step can only choose among
// them, so no tag makes the server read a file.
type AuthFiles struct {
	// Folder is where relative paths start.
	Folder string
	ByPath map[string]AuthFile
}

// AuthFile is the content of a file: users, or else a key set in JSON.
type AuthFile struct {
	Users  []User
	KeySet string
	// Fault says why it has neither.
	Fault string
}

// ErrUnlistedFile is the error for a step that names a file which the server has not read.
var ErrUnlistedFile = errors.New("is not among the files of users that the gateway's users_files match")

// Path returns the key of ByPath for a path as it is written.
func (f AuthFiles) Path(written string) string {
	if filepath.IsAbs(written) {
		return filepath.Clean(written)
	}
	return filepath.Join(f.Folder, written)
}

func (f AuthFiles) find(written string) (AuthFile, error) {
	file, found := f.ByPath[f.Path(written)]
	if !found {
		return file, fmt.Errorf("%.200q %w", written, ErrUnlistedFile)
	}
	return file, Ensure(file.Fault == "", "%s", file.Fault)
}

// Fill returns flattened steps with the content of the files that they name.
func (f AuthFiles) Fill(steps []Step) ([]Step, error) {
	steps = slices.Clone(steps)
	for i, step := range steps {
		if auth, isBasic := step.(BasicAuth); isBasic && auth.UsersFile != "" {
			file, err := f.find(auth.UsersFile)
			if err != nil {
				return nil, err
			}
			auth = auth.WithUsers(slices.Concat(file.Users, auth.Users))
			if len(auth.Users) == 0 {
				return nil, fmt.Errorf("%.200q has no user for this kind of authentication and its realm", auth.UsersFile)
			}
			steps[i] = auth
		}
		if jwt, isJWT := step.(JWT); isJWT && jwt.Keys.File != "" {
			file, err := f.find(jwt.Keys.File)
			if err != nil {
				return nil, err
			}
			jwt.Keys.JSON = file.KeySet
			steps[i] = jwt
		}
	}
	return steps, nil
}
