/* Usage: xbaton-exec FOLDER COMMAND...
 *
 * Puts FOLDER first on PYTHONPATH, and is replaced by COMMAND. The sidecar's image has it as a static
 * program, so that it can start a job whose own image has no shell and any C library.
 */

#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **words) {
  if (count < 3) {
    fputs("Usage: xbaton-exec FOLDER COMMAND...\n", stderr);
    return 2;
  }
  /* An empty entry would mean the current folder, so none is added. */
  const char *own = getenv("PYTHONPATH");
  char *extended = words[1];
  /* Without memory, the job starts without the hook. */
  if (!own || !*own || asprintf(&extended, "%s:%s", words[1], own) >= 0) {
    setenv("PYTHONPATH", extended, 1);
  }
  execvp(words[2], words + 2);
  int status = errno == ENOENT ? 127 : 126; /* As in a shell. */
  perror(words[2]);
  return status;
}
