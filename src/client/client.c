#include "client/client.h"
#include "base/tls.h"
#include "gpu/window.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MAX_ENDPOINTS 16
#define MAX_IDLE_CONNECTIONS 32
#define DEFAULT_TIMEOUT_MS 5000
#define DEFAULT_LEASE_MS 30000
#define MAX_CA_SIZE ((size_t)64 << 10)
#define AVOID_TIME (5 * SECOND)
#define HELLO_TIME SECOND /* while there are other workers to try */

struct client_endpoint {
	struct address address;
	char url[256]; /* for messages */
	struct client_connection *idle;
	size_t idle_count;
	kvy_time avoided_until;
};

struct kvy_client {
	pthread_mutex_t lock; /* of the error, and the endpoints but for their addresses */
	char *api_key;
	struct tls *tls;
	struct error error;
	size_t endpoint_count;
	struct client_endpoint endpoints[];
};

static void connection_destroy(struct client_connection *connection)
{
	link_finish(&connection->link);
	gpu_window_destroy(connection->window);
	free(connection->texts);
	free(connection);
}

static void destroy_all(struct client_connection *connection)
{
	for (struct client_connection *next; connection; connection = next) {
		next = connection->next;
		connection_destroy(connection);
	}
}

static bool starts_url(const char *text)
{
	while (isspace((unsigned char)*text))
		text++;
	while (isalpha((unsigned char)*text))
		text++;
	return strncmp(text, "://", 3) == 0;
}

/* A comma separates URLs only when a scheme follows it, so that a path may hold one. */
static size_t url_length(const char *urls)
{
	const char *end = strchrnul(urls, ',');

	while (*end && !starts_url(end + 1))
		end = strchrnul(end + 1, ',');
	return (size_t)(end - urls);
}

static size_t count_urls(const char *urls)
{
	size_t count = 1;

	for (urls += url_length(urls); *urls; urls += 1 + url_length(urls + 1))
		count++;
	return count;
}

static bool endpoint_init(struct client_endpoint *endpoint, const char *url, size_t length)
{
	for (; length && isspace((unsigned char)*url); length--)
		url++;
	while (length && isspace((unsigned char)url[length - 1]))
		length--;
	memcpy(endpoint->url, url, MIN(length, sizeof(endpoint->url) - 1));
	return address_parse(url, length, &endpoint->address);
}

kvy_status kvy_open(const char *urls, const char *api_key, kvy_client **client)
{
	if (!client)
		return KVY_INVALID_ARGUMENT;
	*client = NULL;
	if (!urls || count_urls(urls) > MAX_ENDPOINTS)
		return KVY_INVALID_ARGUMENT;
	size_t count = count_urls(urls);
	kvy_client *made = calloc(1, sizeof(*made) + count * sizeof(*made->endpoints));
	if (!made)
		return KVY_NO_SPACE;
	pthread_mutex_init(&made->lock, NULL);
	made->endpoint_count = count;
	made->api_key = strdup(api_key ? api_key : "");
	kvy_status status = made->api_key ? KVY_OK : KVY_NO_SPACE;
	for (size_t i = 0; i < count; i++, urls += url_length(urls) + 1)
		if (!endpoint_init(&made->endpoints[i], urls, url_length(urls)))
			status = KVY_INVALID_ARGUMENT;
	if (status == KVY_OK)
		*client = made;
	else
		kvy_close(made);
	return status;
}

void kvy_close(kvy_client *client)
{
	if (!client)
		return;
	for (size_t i = 0; i < client->endpoint_count; i++)
		destroy_all(client->endpoints[i].idle);
	pthread_mutex_destroy(&client->lock);
	tls_destroy(client->tls);
	free(client->api_key);
	free(client);
}

static void note_error(kvy_client *client, const struct error *error)
{
	pthread_mutex_lock(&client->lock);
	client->error = *error;
	pthread_mutex_unlock(&client->lock);
}

size_t kvy_last_error(kvy_client *client, char *text, size_t size)
{
	if (!client)
		return (size_t)snprintf(text, size, "%s", "");
	pthread_mutex_lock(&client->lock);
	int length = snprintf(text, size, "%s", client->error.message);
	pthread_mutex_unlock(&client->lock);
	return (size_t)length;
}

static struct tls *trust_file(const char *path, struct error *error)
{
	char *pem = calloc(1, MAX_CA_SIZE + 1);
	FILE *file = pem ? fopen(path, "rbe") : NULL;
	size_t size = file ? fread(pem, 1, MAX_CA_SIZE + 1, file) : 0;
	struct tls *tls = NULL;

	if (!file || ferror(file))
		error_format(error, "%m");
	else if (size > MAX_CA_SIZE)
		error_format(error, "it is larger than %zu bytes", MAX_CA_SIZE);
	else
		tls = tls_create(&(struct tls_identity){.authority = pem}, error);
	if (file)
		fclose(file);
	free(pem);
	return tls;
}

kvy_status kvy_set_ca(kvy_client *client, const char *path)
{
	struct error error;

	if (!client || !path)
		return KVY_INVALID_ARGUMENT;
	struct tls *tls = trust_file(path, &error);
	if (!tls) {
		error_prefix(&error, "cannot use %s as the CA", path);
		note_error(client, &error);
		return KVY_INVALID_ARGUMENT;
	}
	tls_destroy(client->tls);
	client->tls = tls;
	for (size_t i = 0; i < client->endpoint_count; i++)
		client->endpoints[i].address.tls = tls;
	return KVY_OK;
}

void connection_give_back(kvy_client *client, struct client_connection *connection)
{
	if (!connection)
		return;
	struct client_endpoint *endpoint = connection->endpoint;
	pthread_mutex_lock(&client->lock);
	bool kept =
		channel_is_open(&connection->link) && endpoint->idle_count < MAX_IDLE_CONNECTIONS;
	if (kept) {
		connection->next = endpoint->idle;
		endpoint->idle = connection;
		endpoint->idle_count++;
	}
	pthread_mutex_unlock(&client->lock);
	if (!kept)
		connection_destroy(connection);
}

static struct client_connection *take_idle(kvy_client *client, struct client_endpoint *endpoint)
{
	for (;;) {
		pthread_mutex_lock(&client->lock);
		struct client_connection *connection = endpoint->idle;
		if (connection) {
			endpoint->idle = connection->next;
			endpoint->idle_count--;
		}
		pthread_mutex_unlock(&client->lock);
		if (!connection || channel_is_idle(&connection->link))
			return connection;
		connection_destroy(connection);
	}
}

/* Its idle connections go too, so that it must answer a hello before it gets another call. */
static void avoid(kvy_client *client, struct client_endpoint *endpoint)
{
	pthread_mutex_lock(&client->lock);
	struct client_connection *idle = endpoint->idle;
	endpoint->idle = NULL;
	endpoint->idle_count = 0;
	endpoint->avoided_until = clock_now() + AVOID_TIME;
	pthread_mutex_unlock(&client->lock);
	destroy_all(idle);
}

/* In the order given, but with those that failed lately last. */
static size_t rank_endpoints(kvy_client *client, struct client_endpoint **order)
{
	kvy_time now = clock_now();
	size_t count = 0;

	pthread_mutex_lock(&client->lock);
	for (int avoided = 0; avoided < 2; avoided++)
		for (size_t i = 0; i < client->endpoint_count; i++)
			if ((now < client->endpoints[i].avoided_until) == avoided)
				order[count++] = &client->endpoints[i];
	pthread_mutex_unlock(&client->lock);
	return count;
}

static kvy_status dial(struct client_exchange *exchange, struct client_endpoint *endpoint,
                       size_t others)
{
	struct link_timeout timeout = exchange->timeout;
	kvy_time now = clock_now();
	struct error error;

	if (others)
		timeout.deadline = now + MIN(HELLO_TIME,
		                             (timeout.deadline - now) / (kvy_duration)(others + 1));
	exchange->connection = calloc(1, sizeof(*exchange->connection));
	if (!exchange->connection)
		return KVY_NO_SPACE;
	exchange->connection->endpoint = endpoint;
	kvy_status status =
		channel_open(&exchange->connection->link, &endpoint->address, &timeout, &error);
	if (status == KVY_OK)
		*error.message = '\0';
	else
		error_prefix(&error, "%s", endpoint->url);
	if (status != KVY_CANCELLED)
		note_error(exchange->client, &error);
	return status;
}

static kvy_status attempt_in_scope(struct client_exchange *exchange, exchange_attempt *attempt)
{
	kvy_status status = exchange_send_scope(exchange);

	return status == KVY_OK ? attempt(exchange) : status;
}

/* Whether the worker failed to answer or says that it cannot, and if so drops the connection. */
static bool unanswered(struct client_exchange *exchange, kvy_status status)
{
	bool declined = status == KVY_MISS_UNAVAILABLE && !exchange->done;

	if (!exchange->connection || (channel_is_open(&exchange->connection->link) && !declined) ||
	    (status != KVY_MISS_UNAVAILABLE && status != KVY_MISS_TIMEOUT))
		return false;
	connection_destroy(exchange->connection);
	exchange->connection = NULL;
	return true;
}

static kvy_status try_endpoint(struct client_exchange *exchange, struct client_endpoint *endpoint,
                               size_t others, exchange_attempt *attempt)
{
	kvy_status status;

	exchange->connection = take_idle(exchange->client, endpoint);
	if (exchange->connection) {
		/* An old connection may have died unseen, so its loss earns a second try. */
		status = attempt_in_scope(exchange, attempt);
		if (status != KVY_MISS_UNAVAILABLE || !unanswered(exchange, status))
			return status;
	}
	status = dial(exchange, endpoint, others);
	return status == KVY_OK ? attempt_in_scope(exchange, attempt) : status;
}

bool timeout_of(const kvy_call *call, struct link_timeout *timeout)
{
	const kvy_call given = call ? *call : (kvy_call){0};
	uint32_t timeout_ms = given.timeout_ms ? given.timeout_ms : DEFAULT_TIMEOUT_MS;

	*timeout = (struct link_timeout){.deadline = clock_now() + timeout_ms * MILLISECOND,
	                                 .cancel = given.cancel};
	return timeout_ms <= KVY_MAX_WAIT_MS && given.lease_ms <= KVY_MAX_WAIT_MS;
}

static kvy_status prepare(struct client_exchange *exchange, const kvy_call *call)
{
	if (!exchange->client || !exchange->id || (exchange->count && !exchange->chain) ||
	    (exchange->flags & ~KVY_PUT_DURABLE) || !timeout_of(call, &exchange->timeout))
		return KVY_INVALID_ARGUMENT;
	exchange->lease_ms = call && call->lease_ms ? call->lease_ms : DEFAULT_LEASE_MS;
	exchange->api_key = call && call->api_key ? call->api_key : exchange->client->api_key;
	for (size_t i = 0; i < IDENTITY_FIELDS; i++)
		if (!texts_size((const char *[]){identity_get(exchange->id, i)}, 1))
			return KVY_TOO_LARGE;
	return exchange->count > KVY_MAX_CHAIN ? KVY_TOO_LARGE : KVY_OK;
}

kvy_status exchange_begin(struct client_exchange *exchange, const kvy_call *call,
                          exchange_attempt *attempt)
{
	struct client_endpoint *order[MAX_ENDPOINTS];
	kvy_status status = prepare(exchange, call);

	if (status != KVY_OK || !exchange->count)
		return status;
	size_t count = rank_endpoints(exchange->client, order);
	for (size_t i = 0; i < count; i++) {
		status = timeout_check(&exchange->timeout);
		if (status != KVY_OK)
			break;
		status = try_endpoint(exchange, order[i], count - 1 - i, attempt);
		if (!unanswered(exchange, status))
			break;
		avoid(exchange->client, order[i]);
	}
	return status;
}

kvy_status exchange_run(struct client_exchange *exchange, const kvy_call *call,
                        exchange_attempt *attempt, size_t *done)
{
	kvy_status status = exchange_begin(exchange, call, attempt);

	connection_give_back(exchange->client, exchange->connection);
	if (done)
		*done = exchange->done;
	return status;
}
