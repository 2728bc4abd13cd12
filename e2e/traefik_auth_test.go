package e2e

import (
	"fmt"
	"io"
	"net/http"
)

// singleSignOn is an authentication server with the habits of Authelia, Authentik and oauth2-proxy. The header X-A chooses its answer.
func singleSignOn(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("X-Asked", fmt.Sprintf("%s,%s,%s,%s", r.Method, r.Header.Get("X-Forwarded-Uri"), r.Header.Get("X-User"), body))
	http.SetCookie(w, &http.Cookie{Name: "session", Value: "renewed", Path: "/sso", HttpOnly: true})
	http.SetCookie(w, &http.Cookie{Name: "internal", Value: "1"})
	switch r.Header.Get("X-A") {
	case "secret":
		w.Header().Set("X-B", "from-sso")
		w.Header().Set("Authorization", "Bearer upstream")
		_, _ = io.WriteString(w, "welcome")
	case "relative":
		w.Header().Set("Location", "/start?rd=1")
		w.WriteHeader(http.StatusFound)
	default:
		w.WriteHeader(http.StatusUnauthorized)
	}
}
