package credential

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/outseal/outseal/egress/upstream"
)

// ErrTokenStorage means that OAuth2.KeyDirectory cannot be read or written.
var ErrTokenStorage = errors.New("the key file of the OAuth refresh token cannot be used")

// OAuth2 is an access token that is renewed as needed: from a refresh token, or
// without one by the client credentials grant.
type OAuth2 struct {
	TokenURL, ClientID         string
	ClientSecret, RefreshToken Secret
	Scopes                     []string
	Client                     *http.Client
	// KeyDirectory holds the refresh tokens that the provider has rotated.
	KeyDirectory string

	isStale atomic.Bool
	mu      sync.Mutex
	token   *oauth2.Token
	// unsavedToken is a rotated refresh token that could not be written to unsavedFile yet.
	unsavedToken string
	unsavedFile  tokenFile
}

func (o *OAuth2) injectCredential(ctx context.Context, req *upstream.Request) error {
	token, err := o.Token(ctx)
	if err == nil {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	return err
}

// InvalidateToken makes the next use renew the token.
func (o *OAuth2) InvalidateToken() { o.isStale.Store(true) }

// Token returns a valid access token.
func (o *OAuth2) Token(ctx context.Context) (string, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.isStale.Load() || !o.token.Valid() {
		// An agent's disconnect must not lose a refresh token that was just rotated.
		if err := o.renewToken(context.WithValue(context.WithoutCancel(ctx), oauth2.HTTPClient, o.Client)); err != nil {
			return "", err
		}
		o.isStale.Store(false)
	}
	return o.token.AccessToken, nil
}

func (o *OAuth2) renewToken(ctx context.Context) error {
	secret, secretErr := o.ClientSecret.read()
	configured, err := o.RefreshToken.read()
	if err := cmp.Or(secretErr, err); err != nil {
		return err
	}
	var token *oauth2.Token
	if configured == "" {
		token, err = fetchToken((&clientcredentials.Config{ClientID: o.ClientID, ClientSecret: secret, TokenURL: o.TokenURL, Scopes: o.Scopes}).TokenSource(ctx))
	} else {
		token, err = o.refreshAccessToken(ctx, secret, configured)
	}
	if err == nil {
		o.token = token
	}
	return err
}

// refreshAccessToken returns an access token only after the refresh token issued with it is persisted.
func (o *OAuth2) refreshAccessToken(ctx context.Context, clientSecret, configuredToken string) (*oauth2.Token, error) {
	file := newTokenFile(o.KeyDirectory, o.TokenURL, o.ClientID, configuredToken)
	unlock, err := file.lock()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrTokenStorage, err)
	}
	defer unlock()
	if err := o.saveRotatedToken(); err != nil {
		return nil, err
	}
	storedToken, err := file.read()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrTokenStorage, err)
	}
	currentToken := cmp.Or(storedToken, configuredToken)
	config := oauth2.Config{ClientID: o.ClientID, ClientSecret: clientSecret, Endpoint: oauth2.Endpoint{TokenURL: o.TokenURL}, Scopes: o.Scopes}
	token, err := fetchToken(config.TokenSource(ctx, &oauth2.Token{RefreshToken: currentToken}))
	if err != nil || token.RefreshToken == currentToken {
		return token, err
	}
	o.unsavedToken, o.unsavedFile = token.RefreshToken, file
	return token, o.saveRotatedToken()
}

func (o *OAuth2) saveRotatedToken() error {
	if o.unsavedToken == "" {
		return nil
	}
	if err := o.unsavedFile.write(o.unsavedToken); err != nil {
		return fmt.Errorf("%w: %w", ErrTokenStorage, err)
	}
	o.unsavedToken = ""
	return nil
}

func fetchToken(source oauth2.TokenSource) (*oauth2.Token, error) {
	token, err := source.Token()
	// The library's error quotes the reply, which may repeat a secret.
	if retrieveErr, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		status := retrieveErr.Response.StatusCode
		err = fmt.Errorf("the token endpoint returned %d %.40s", status, retrieveErr.ErrorCode)
		if status < http.StatusInternalServerError && status != http.StatusTooManyRequests {
			err = fmt.Errorf("%w: %w", ErrInvalidCredential, err)
		}
	}
	return token, err
}

// GetIssuedTokens returns the tokens that the provider last issued, without
// renewing them. They are empty before the first renewal and during any other use.
func (o *OAuth2) GetIssuedTokens() (accessToken, refreshToken string) {
	if !o.mu.TryLock() {
		return "", ""
	}
	defer o.mu.Unlock()
	if o.token == nil {
		return "", ""
	}
	return o.token.AccessToken, o.token.RefreshToken
}
