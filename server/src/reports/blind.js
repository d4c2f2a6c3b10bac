const form = document.querySelector("form");
form.addEventListener("submit", (event) => {
  event.preventDefault();
  const votes = [0, 0, 0];
  for (const vote of new FormData(form).values()) votes[vote] += 1;
  // A two-sided sign test: how often coin tosses would split as unevenly.
  const decided = votes[0] + votes[1];
  let chance = 0;
  for (let wins = 0, ways = 1; wins <= Math.min(votes[0], votes[1]); ways *= (decided - wins) / ++wins) {
    chance += (2 * ways) / 2 ** decided;
  }
  for (const control of form.querySelectorAll("fieldset, button")) control.disabled = true;
  form.querySelector("output").textContent =
    `${form.dataset.first} was preferred ${votes[0]} times, ${form.dataset.second} ${votes[1]} times, and neither ` +
    `${votes[2]} times. Chance alone gives so uneven a split ${(100 * Math.min(chance, 1)).toFixed(1)}% of the time.`;
});
