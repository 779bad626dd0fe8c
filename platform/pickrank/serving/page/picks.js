// The Pick buttons. What they say is what the feedback store holds.
import { $, call, element, sentence, withCode } from "./client.js";

// Records one ranking's picks in the order of the clicks. The example is recorded only once it gets a pick.
export class Picker {
  #requestId;
  #isRecorded;
  #earlier = Promise.resolve();
  #failure = null;

  constructor(requestId, isExample) {
    this.#requestId = requestId;
    this.#isRecorded = !isExample;
    this.isShown = true;
  }

  // Makes a row's button pick those ids. Pressed again, it takes them back.
  offer(row, chosen, name) {
    const button = row.querySelector(".pick");
    const outcome = row.querySelector(".outcome");
    let isBusy = false;
    press(button, false);
    say(outcome, "");
    button.onclick = async (event) => {
      if (isBusy || event.detail > 1) return;
      isBusy = true;
      const isUndo = button.ariaPressed === "true";
      const answer = isUndo ? null : chosen;
      for (const each of document.querySelectorAll(".outcome")) say(each, each === outcome ? "Saving…" : "");
      try {
        await this.#send(answer);
        if (!this.isShown) return;
        for (const each of document.querySelectorAll(".pick")) press(each, each === button && !isUndo);
        for (const each of document.querySelectorAll(".outcome")) say(each, "");
        say(outcome, isUndo ? "Your pick is taken back." : "Your pick is recorded.");
      } catch (error) {
        if (this.isShown) say(outcome, `${why(error)} Press ${button.textContent} to try again.`, "error");
        else this.#showFailure(answer, name, error);
      } finally {
        isBusy = false;
      }
    };
  }

  #send(chosen) {
    return (this.#earlier = this.#earlier.catch(() => {}).then(async () => {
      if (!this.#isRecorded) this.#requestId = (await call("page/record", { request_id: this.#requestId })).request_id;
      this.#isRecorded = true;
      if (chosen) await call("v1/feedback", { request_id: this.#requestId, chosen, replace: true });
      else await call("page/undo", { request_id: this.#requestId });
      this.#failure?.remove();
    }));
  }

  // For a pick whose row has gone. The message stays in view until it is dealt with.
  #showFailure(chosen, name, error) {
    this.#failure?.remove();
    const failure = (this.#failure = Object.assign(element("p", "", "error"), { role: "alert" }));
    const [retry, dismiss] = ["Try again", "Dismiss"].map((text) => element("button", text));
    retry.onclick = () => {
      retry.disabled = true;
      this.#send(chosen).catch((again) => this.#showFailure(chosen, name, again));
    };
    dismiss.onclick = () => failure.remove();
    failure.append(`${chosen ? "Your pick of" : "Taking back"} “${name.slice(0, 80)}” failed. `, ...withCode(why(error)), retry, dismiss);
    $("failures").append(failure);
  }
}

// Where the server's own answer did not arrive, it may have done the work.
const why = (error) => `${error.isRefusal ? "Nothing was recorded" : "It may not have been recorded"}: ${sentence(error.message)}`;

function say(outcome, text, className = "") {
  outcome.replaceChildren(...(text ? withCode(text) : []));
  outcome.className = `outcome ${className}`;
}

function press(button, isPressed) {
  button.ariaPressed = String(isPressed);
  button.textContent = isPressed ? "Undo" : "Pick";
}
